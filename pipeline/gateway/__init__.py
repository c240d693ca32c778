"""The gateway behind `unbraid serve`. Private. Its modules, but for `settings` and `upstream`, need the `serve` extra.

`app` takes a request, which `pipeline.wire` decodes, and gives it to a `relay`. That makes one *attempt* or more:

    asking     words the request for the kind of server (`upstream`), with `repairs`, `probes` and `adjusting`
    choosing   finds the model's dialect, and learns it from a chat template if it must
    client     sends it, and `feed` cuts the reply into chunks
    attempt    puts their text through the actors
    terms      holds the result to the request
    turn       decides whether it may stand or must be asked for again, while `holding` keeps its calls back
    outlet     writes it to the client, in the words of `pipeline.wire`

The operator sees `reporting`, `metrics`, `capture` and `doctor`.
"""
