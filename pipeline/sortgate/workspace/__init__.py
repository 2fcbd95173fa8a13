"""A user's own git and DVC project, which runs the installed package's stages.

| module       | job                                                              |
|--------------|------------------------------------------------------------------|
| `init`       | put the others in order, and write nothing until all have agreed |
| `source`     | from `--from` to a pin                                           |
| `columns`    | which column holds which field                                   |
| `survey`     | build the data set on trial, and count it                        |
| `budget`     | the risk budget that those counts support                        |
| `starting`   | params.yaml, from the templates in `presets/`                    |
| `duration`   | a rough run time                                                 |
| `summary`    | what `init` prints                                               |
| `scaffold`   | the files on disk and their commit, or neither                   |
| `definition` | dvc.yaml and the code digests, from the repository's dvc.yaml    |
| `workflow`   | the GitHub Actions workflow that checks pull requests            |
| `stage`      | run one stage for DVC                                            |
| `upgrade`    | write those again after an install                               |
"""
