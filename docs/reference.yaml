# The words of reference.md. After a change here or in the code, run `python docs/reference.py`.

page: |
  # Reference

  <!-- Written by reference.py, from the code and reference.yaml. -->

  [Job keys](#job-keys) · [Commands](#commands) · [Python](#python) · [Environment](#environment)

  ## Job keys

  "Chosen" means that [palm chooses from the data](training.md#defaults). A key that would have no effect is an error. A job file has at most 256 KiB, and may use YAML's anchors and `<<`.

  {job_keys}

  ## Commands

  `MODEL` is a run folder, its `model/`, a study's `tune/` or a bundle. Results go to stdout, as strict JSON with `--json`, and progress and warnings go to stderr. A mistake of yours exits with status 2, and a message that names the place and the fix. `palm --version` prints the version.

  {commands}

  ## Python

  These names of `palm` are its public API; all others may change. `import palm` does not import Paddle, and palm logs through the `palm` logger. A predictor's methods also take `heads=[…]`, and `text=` and `text_pair=` to name the columns to read.

  {python}

  ## Environment

  | Variable | Meaning |
  | --- | --- |
  | `PALM_THREADS` | The number of threads |
  | `PALM_DATA_CACHE`, `PALM_KERNEL_CACHE` | The folders of the [data cache](data.md#the-cache) and of the compiled kernels |
  | `PALM_API_KEY` | The key that [the server](deploying.md#serving) asks for |

  palm sets these for its process, unless you have:

  | Setting | Why |
  | --- | --- |
  | `HF_HUB_DISABLE_TELEMETRY=1`, `ORT_DISABLE_TELEMETRY=1` | Those libraries send telemetry by default. A program that imports them first must set these itself |
  | `MKL_DEBUG_CPU_TYPE` on AMD: 5 with AVX2, 7 with AVX-512 | Paddle's MKL otherwise takes a slow path. It must come before Paddle's first matrix product |
  | `KMP_BLOCKTIME=1` | Idle threads sleep instead of spinning |
  | glibc's mmap and trim thresholds, 1 GB | Large tensors are reused, so the process stays near its peak size |
  | `FLAGS_embedding_deterministic=1` | A GPU then adds up in order |
  | `GLOG_minloglevel=2` | Hides Paddle's C++ notes |

keys:
  The job:
    backbone: The [encoder](#backbone), or just its hub id or folder. Optional with `extend` or `start_from`
    output: The [run folder](training.md#the-run-folder)
    tasks: Each [task](#a-task) by name
    trainer: The [settings of training](#trainer)
    extend: A model to [update](#extend), or just its folder
    start_from: A model for a [warm start](#start_from), or just its folder
    export: "`true`, or [its keys](#export): write `bundle/` at the end"
    format_version: Written into a run's `job.yaml`. A later one is refused
  backbone:
    pretrained: A hub id or a folder
    revision: A branch, tag or commit. By default the cached one, else `main`
    pooling: By default the model's [own](encoders.md#pooling), else `mean`
    dropout: Hidden and attention alike. By default the model's own
    tokenizer: A hub id, folder or file, in place of `pretrained`'s
    lowercase: Overrules the tokenizer's casing
    hidden_size: With `tokenizer` and no `pretrained`, for random weights
    layers: Likewise
    attention_heads: Likewise
    intermediate_size: Likewise; 4 × `hidden_size` by default
    max_positions: Likewise; 512 by default
    type: Or a [plug-in](plugins.md#a-backbone)
  A task:
    train: A file, a list of files or a glob
    dev: Files, or a [share of `train`](data.md#dev-rows). They choose and calibrate the model
    test: Files that are scored once, with the saved model
    unlabelled: Files of [text with no labels](few-labels.md#unlabelled-text)
    weak: Files [labelled by rules or a language model](few-labels.md#weak-labels)
    reader: "[How the files are read](#reader)"
    heads: Each [head](#a-head) by name. Names are unique in a job, and have no dot
    stratify: The columns that a dev share keeps in balance; by default, the labels
    split_by: A column whose equal values stay on one side of that split
    group_by: A column for whose every value `results.json` also gives scores
    mix_ratio: Its [share of the updates](training.md#several-tasks)
    auxiliary: It only helps the other tasks
    batch_size: In place of the trainer's. Chosen
    epochs: Likewise; not beside `steps`, `temperature` or a `mix_ratio`
    rate_scale: Multiplies every rate in its updates. Chosen
    private_layers: Its [own copies](training.md#private-layers) of the top layers. Chosen
  reader:
    text: The column of the text, a string or a list of words
    text_pair: The column of the second text, or of a question's passage
    bi_encoder: Encode a pair's texts [apart](training.md#pairs). Chosen
    ignore: Columns to leave unread on purpose
    max_length: Tokens in a [window](data.md#long-texts), special ones included. Chosen
    window: The same for a text of over `max_length`, under the `text` encoding. Chosen
    stride: Tokens between windows' starts (in transformers, their overlap)
    truncate: Heads on a whole text read only its first `max_length` tokens
    prefix: Stands before the text in every window, and moves no offset. By default the [encoder's](encoders.md#pooling)
    pair_prefix: The same for an `embed` head's second text; by default `prefix`
    max_question_length: Longer questions are cut; by default 64, or half the window
    mask_rate: The share of tokens that `mlm` hides; 0.15 by default
    format: The [file's format](data.md#file-formats). Detected, as are the header, delimiter, quoting, encoding and decimal mark
    columns: The columns' names, for a file with no header, or in place of that at `header_line`
    header_line: The header's line, from 1
    delimiter: One character, or `tab`
    quoting: Whether `"` quotes a cell
    encoding: A Python codec. A byte-order mark overrides it
    decimal: The decimal mark
    shape: >-
      How labels are written. Detected: `label-studio`, `label-studio-min`, `prodigy`, `spacy`,
      `doccano-jsonl`, `jira`. Only if named: `doccano`, `huggingface`, `word-per-row`,
      `label-first`, and `as-written` to convert nothing
    marks: The labels that 0 and 1, or ticks, stand for
    type: Or a [plug-in](plugins.md#a-reader)
  A head:
    type: A [kind of head](heads.md), or a [plug-in](plugins.md#a-head)
    label: >-
      The column of the labels: `label`, but `answers` for `span`, `deprel` for `parse` and
      `text_b_neg` for pairwise `match`
    weight: Scales its loss, or each named loss, such as `extract`'s `spans` and `relations`
    dropout: 0.1, but 0 for `embed` and `mlm`
    share: The head whose parameters and labels it uses
    teacher: A [teacher](#teacher), or just its `model`
    labels: The labels in order, learned by default. A classifier's may map names to descriptions
    rename: Old labels to new ones, or to `null`
    empty: Whether an [empty row](data.md#empty-rows) is `negative` or `unlabelled`
    init_from: A [fine-tuned model](encoders.md#starting-from-a-fine-tuned-model) whose head it starts from
    activation: Read through a further dense layer with this activation, as transformers' heads do; a classifier then reads the first token
    abstain: "`{accuracy: 0.95}` or `{below: 0.6}`; see [abstaining](heads.md#abstaining)"
    class_weights: Weights by label, where others weigh 1
    label_smoothing: The share of each label that is spread over all classes
    likeness: A cross-encoder's [cosine feature](training.md#pairs). Chosen
    separator: What stands between labels in a string
    threshold: The least score in an answer; [fitted](heads.md#multilabel) for `multilabel`, and 0.4 for `extract`
    mean: The labels' mean, learned by default
    scale: Their standard deviation; give both or neither
    pairwise: Learn from a better and a worse second text
    margin: The wanted gap between their scores, up to 1
    temperature: What cosines are divided by in the loss
    scheme: "`bio`, `iob1`, `bioes` (with BILOU and BMES) or `plain`"
    crf: Learn a score for each pair of neighbouring tags
    unit: "[What gets a tag](data.md#words): `words`, `parts` or `characters`. Found from the spans"
    offsets: >-
      What the spans count: `characters`, `utf-16`, `bytes` or `words`; with the end included,
      `words-inclusive` or `characters-inclusive`. Found from the spans
    relations: The column of the relations
    relation_labels: Their labels, learned by default
    max_span_length: The most words in a span
    overlaps: Ways in which answers may overlap besides those seen in training; `nested`, `crossing` or `same`
    head: The column of the words' heads
    max_answer_length: The most tokens in an answer. Chinese often needs more
    n_best: How many answers to list
    unanswerable: Whether it may abstain; by default, if any training question has no answer
    null_threshold: It abstains if no answer's logit exceeds the best one's by more than this
    top_k: Candidates for each mask
  teacher:
    backbone: A larger encoder to fit and [distil](few-labels.md#teachers)
    model: Or a run, a model, a bundle or a transformers classifier, with the next keys
    head: Its head, if that has another name
    weight: Its share of a labelled row's loss at the first update
    final_weight: That share at the last
    temperature: Divides both models' logits. Not for `regress`
    allow_plugins: Run the code that it names
  trainer:
    epochs: Passes over the rows; may be a fraction. Chosen
    steps: Updates, in place of `epochs`. 0 only evaluates and saves
    batch_size: Rows in a batch, over all workers. Chosen
    accumulate: Batches in an update
    temperature: Above 1, [small tasks get more updates](training.md#several-tasks)
    seed: Decides new weights, order, dropout and masks
    learning_rate: The backbone's peak rate. Chosen
    head_learning_rate: The heads' peak rate. Chosen
    head_start: "`fitted` is linear-probe initialisation. `auto` on a pretrained encoder"
    layer_decay: Each layer's rate, as a share of the one above. Chosen
    optimizer: A type, or [its keys](#optimizer). Chosen
    weight_decay: Biases and norms are spared
    decay_words: Whether the word table decays too; by default, only if you set `weight_decay`
    clip_norm: The most that the gradient's norm may be, or `null`
    schedule: How the rate falls after the warmup
    warmup: A share of the run or, from 1 up, a number of updates
    groups: "[Settings for some parameters](#a-group)"
    loss_weighting: "`uncertainty` learns a log variance s for each loss, by exp(−s) × loss + s"
    average: "[Weight averaging](#average)"
    pcgrad: Remove conflicts between heads' gradients
    self_training: Learn from [unlabelled text and label names](few-labels.md)
    merge_encoders: Train each task alone, then [merge them](training.md#one-encoder-for-all). Chosen
    eval_every: Updates between evaluations on dev. Chosen
    best_metric: "`head`, `head.metric` or a list, whose mean chooses the model"
    keep_model: With no dev rows, `best` is the last too
    patience: Stop after this many evaluations with no gain. Chosen
    calibrate: Fit [scores and thresholds](heads.md#confidence) on dev
    watch_heads: Measure heads [on other tasks' text](training.md#on-other-tasks-text); on for several tasks
    affinity: Report the cosines between heads' gradients
    log_every: Updates between lines of `metrics.jsonl`
    tensorboard: Also write TensorBoard's events
    save_every: Updates between checkpoints. With `null`, only a signal writes one
    keep_checkpoints: How many are kept
    callbacks: "[Plug-ins](plugins.md#optimizers-and-callbacks), each `{type: file.py:Class}` with its keys"
    device: "`auto`, `cpu`, or one such as `gpu` or `npu:1`"
    precision: "`auto` is the device's [quickest](training.md#devices-and-speed)"
    kernels: "`auto` is `fused` on a CPU"
    static: Compile each task's programs
    threads: By default, all usable cores
    shard: Divide the optimizer's state between the [workers](training.md#workers)
  optimizer:
    type: "`adamw`; `adam`, `sgd` or `adagrad`, which add the decay to the gradient; or a plug-in"
    beta1: For Adam and AdamW
    beta2: Likewise
    epsilon: 1e-8 for those, and 1e-10 for Adagrad
    momentum: For SGD
  average:
    type: "`ema` or `window`"
    decay: For `ema`
    rate: For `window`, its length as a share of the updates so far
    minimum: Its least length
    maximum: Its greatest length
  A group:
    match: Names, prefixes or patterns of parameters
    optimizer: In place of the trainer's
    learning_rate: Likewise. The schedule and `layer_decay` still apply
    weight_decay: Likewise, and it reaches biases and norms
    frozen: No gradient and no update
    l1: Adds this times the sum of absolute weights to the loss
    l2: Adds this times the sum of their squares
    max_norm: After each update, each unit's incoming weights shrink to this norm
  extend:
    model: The run or model to [update](evaluating.md#updating-a-model)
    remove: Heads or tasks to take away; a name of both means the head
    layers_from: Another start, of the same shape, for new tasks' layers
    replay: Read the earlier runs' training texts, so as not to forget
    allow_plugins: Run the code that the model names
  start_from:
    model: The run or model to [start from](evaluating.md#warm-start)
    heads: The heads to keep, or new names with their old ones
    rename: Old prefixes of parameter names, with their new ones
    replay: As for `extend`
    allow_plugins: Likewise
  export:
    format: With `int8`, `onnx` by default
    int8: Quantise the backbone
    heads: By default, all that are not auxiliary

methods:
  Predictor: [predict, predict_frame, predict_file, answer_file, evaluate]
  Trainer: [fit, updates, evaluate, save, start_from, extend, program]

# A call that is not here is described by the first line of its docstring.
calls:
  binary_cross_entropy: A `Loss` that counts rows, and skips NaN labels
  cross_entropy: A `Loss` that counts labels or their weights, and skips `IGNORE`
  squared_error: A `Loss` that counts labels, and skips NaN
  Trainer.program: A task's `train`, `eval` or `predict` program, to call with a batch's arrays

names:
  Predictor: What `load` gives. A row is a text, a list of words or a mapping of columns
  Tokenizer Reader: "`Tokenizer.load(source, revision=None)`, and `Reader(tokenizer, **keys)`"
  Transformer: An encoder; `Transformer(**sizes)` has random weights
  Classify MultiLabel Regress Match Embed Tag Extract Parse Span MaskedLM: >-
    The heads. The first argument is the label column, or a target
  Classes LabelSets Values Matches Preferences Vectors Tags Extractions Trees Answers MaskedTokens: >-
    Their targets, in that order; `Preferences` is that of pairwise `Match`
  Shared: "`Shared(owner, target=None, *, weight=1)` uses another head's parameters"
  Task: "`Task(name, reader, heads, **keys)`"
  Trainer MultiHeadTrainer: >-
    `Trainer(backbone, task, **keys)` and `MultiHeadTrainer(backbone, tasks, **keys)`, with the same
    methods, and `model`, `tasks`, `settings`, `average`, `step` and `stopping`
  Model: A trainer's Paddle layer, with `backbone` and `heads`
  Distillation Reporter NotebookProgress: Callbacks for a teacher, a report's details and a progress bar
  Head Target Backbone Optimizer Callback: What [plug-ins](plugins.md) extend, as they do `Reader`
  Attr IGNORE Tensors Loss: An array's shape and dtype; the integer for no label; tensors by name; a sum with a count
  Row Source Example: A record, its file, and the record once tokenised
  PalmError: A user's mistake, with its place and its fix
