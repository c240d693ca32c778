"""From token ids to steps. The package is private: `pipeline.TokenParser` and the vLLM plugin use it.

parser      `TokenParser`: the public face, and the choice of the dialect
reader      one output's ids, on their way to a `Parser`
labels      what each token turned out to be
endings     which tokens end a turn
vocabulary  the text of a token
"""
