"""Turns a dialect's declaration into the regular expressions that the scanner runs. Nothing here belongs to one stream.

Each is compiled when it is first needed, and is kept for the process. Imports run down this table.

| Module        | Gives                                                                                |
|---------------|--------------------------------------------------------------------------------------|
| `dialect`     | A `Syntax`: all that may stand in prose, or at the outset of a part                  |
| `headers`     | The same for an output that is made of messages                                      |
| `forms`       | What opens a call, what follows its arguments, and where it ends if it broke         |
| `bodies`      | What stands inside a call: keys, tags and brackets                                   |
| `stop_tokens` | The tokens that a server may leave at the very end                                   |
| `markers`     | The search for any of many markers                                                   |
| `choice`      | A `Choice`: several patterns as one expression, with a label for each                |
| `patterns`    | Patterns that also know when the text so far is too short to tell                    |
| `wait`        | A `Wait`: the answer when it is, with the pattern that is worth waking a state for   |
"""
