"""A pre-registered study of pre-training. One file holds the arms, seeds, measures and rule.

| module     | job                                                                  |
|------------|----------------------------------------------------------------------|
| `design`   | the file                                                             |
| `trials`   | each arm's DVC experiments: learning rates first, then seeds         |
| `measure`  | a run's measures on every resample of a set's rows                   |
| `rule`     | intervals over seeds and rows, and the verdict: arrays in, words out |
| `conduct`  | the stages in order, and the results                                 |
| `plot`     | the results as one picture                                           |
"""
