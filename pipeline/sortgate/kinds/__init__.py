"""All that differs between kinds of task, as one package per kind with the same modules in each.

A stage asks for the module it needs with `task.module(name)`, and dvc.yaml lists just that module as
a dependency, so editing one kind or one step reruns nothing else.

| module      | provides                                                                          |
|-------------|-----------------------------------------------------------------------------------|
| `settings`  | `Params`, the task's section of params.yaml                                       |
| `dataset`   | `clean(rows, settings) -> Cleaned`; `label_set(train)`, as JSON                   |
| `targets`   | labels as class numbers, for the kind's other modules                             |
| `baseline`  | `fit(train, validation, labels, settings, inputs)`: the lexical model's arrays    |
| `corpus`    | `tokenise(texts, tokenizer, settings) -> list[Tokens]`, for pre-training          |
| `network`   | `build(encoder, labels) -> Network`                                               |
| `finetune`  | `Finetuning`, a `Supervision`, with the `inputs` for the model's spec             |
| `calibrate` | `fit(model, rows, scores, settings)`: the model's calibration and the baseline's  |
| `measures`  | `figures`, `details`, `mark_rows`, `HEADLINES`; and `STATISTICS`, for a study     |

The serving half of a kind is `sortgate.runtime.<kind>`.
"""
