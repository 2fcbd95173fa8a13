"""All that differs between kinds of task, as one package per kind with the same modules in each.

A stage asks for the module it needs with `task.module(name)`, and dvc.yaml lists just that module as
a dependency, so editing one kind or one step reruns nothing else.

| module      | provides                                                                    |
|-------------|-----------------------------------------------------------------------------|
| `settings`  | `Params`, the task's section of params.yaml                                 |
| `dataset`   | `clean(rows, params) -> Cleaned`; `label_set(train)`, as JSON               |
| `baseline`  | `fit(train, validation, labels, params)`, the lexical model's arrays        |
| `corpus`    | `tokenise(rows, tokenizer, params) -> list[Tokens]`, for pre-training       |
| `network`   | `build(encoder, labels) -> Network`                                         |
| `finetune`  | `Finetuning`, a `Supervision`, with the `inputs` for the model's spec       |
| `calibrate` | `fit(model, rows, scores, params)`, the model's calibration and baseline's  |
| `measures`  | `figures(evaluation)` and `sections(evaluation)`, for metrics and report    |

The serving half of a kind is `sortgate.runtime.<kind>`.
"""
