"""What a server does with a turn, with no I/O. The gateway, the vLLM plugin and `split_chunks` share it. Private.

A request:  `request` is its one type, `history` reads its messages, and `forcing` writes its constraints.
A reply:    `chunks` sends a server's text to parsers, and `calls` joins the calls that the server parsed itself.
            `splitter` makes `updates` of both, and `split` writes those back into chunks. `live` puts their live
            calls in an order that clients can take.

`serial` is JSON for both.
"""
