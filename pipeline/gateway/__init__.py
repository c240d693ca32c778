"""The gateway behind `unbraid serve`. Private. Its modules, but for `settings` and `upstream`, need the `serve` extra.

Data flows one way. `app` takes a request, which `pipeline.wire` decodes. `asking` words it for the kind of server
(`upstream`), and `client` sends it. `relay` puts the chunks that come back through `pipeline.serving`, and
`pipeline.wire` encodes the result.
"""
