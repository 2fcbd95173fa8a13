"""All that knows about a particular corpus. `dataset.reader` in params.yaml names one of these modules.

| name       | what it is                                                                          |
|------------|-------------------------------------------------------------------------------------|
| `SOURCES`  | the names of the sources that it reads                                              |
| `Options`  | its settings, under `dataset.options`                                               |
| `read`     | `(sources, options) -> Iterable[Row]`: the real, labelled rows                      |
| `checks`   | optional, `(sources, options, parse) -> list[Check]`: measures of a tagger          |
| `CHECKS`   | with `checks`: their names                                                          |
| `reserved` | optional, `(sources, options) -> list[str]`: the texts of those checks, held out    |
| `augment`  | optional, `(sources, options, train, is_held_out) -> Augmentation`                  |
| `PIN`      | optional, with `recognises(folder)`: a corpus that `sortgate init` can start from   |

The types are in `sortgate.data.readers`.

`sources` maps each source's name to its folder. `is_held_out(text)` is true of a near-duplicate of any
held-out or reserved text, and is all that `augment` gets to know of them.
"""
