"""What a server does with a turn, with no I/O. The gateway, the vLLM plugin and `split_chunks` share it. Private."""
