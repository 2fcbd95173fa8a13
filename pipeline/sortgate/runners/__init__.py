"""Where `pretrain` and `finetune` run. The stage's own script does the work, wherever that is.

| module     | job                                                              |
|------------|------------------------------------------------------------------|
| `job`      | what a stage reads and writes, and the hash of all its inputs    |
| `launch`   | train here, start several processes, or hand over to `remote`    |
| `remote`   | estimate, upload, follow and download; knows only a `Cloud`      |
| `budget`   | the estimate, from `prices.yaml`, against the budget             |
| `worker`   | the remote function's body, and the ledger that caps its cost    |
| `image`    | the remote image's packages                                      |
| `modal`    | the one `Cloud`, and all that talks to Modal                     |
"""
