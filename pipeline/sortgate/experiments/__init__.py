"""Try arms, compare them, and ship one. All state is DVC's and git's: experiments, commits and tags.

| module       | job                                                        |
|--------------|------------------------------------------------------------|
| `dvc`        | run DVC's command                                          |
| `runs`       | read an experiment, a git revision or the workspace alike  |
| `arms`       | queue and run the arms of a file                           |
| `statistics` | a scorecard's figures                                      |
| `compare`    | paired differences between two runs                        |
| `check`      | whether a run's lock is in step, and its gates pass        |
| `promote`    | judge an arm, and ship it; or go back to an earlier run    |
| `worktree`   | commit a run's files without overwriting anybody's work    |
| `registry`   | the tags that DVC's model registry reads                   |

Every function works on the project in the current folder.
"""
