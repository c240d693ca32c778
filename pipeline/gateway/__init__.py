"""The gateway behind `unbraid serve`. Its modules, but for `settings`, need the `serve` extra.

A request goes through `app` (routes), `turn` (checks and repairs), `asking` (the upstream's request), `feed` (its
chunks), `relay` and `choice` (parsing, on the shared actors) and `replies` (the client's protocol).
"""
