"""From token ids to steps. The package is private: `pipeline.TokenParser` and the vLLM plugin use it.

parser      `TokenParser`: the public face
template    the choice of the dialect, which may be learnt from the tokenizer's chat template
reader      one output's ids, on their way to a `Parser`
labels      what each token turned out to be
roles       which tokens end a turn, and which are markers that matter
vocabulary  the text of a token
"""
