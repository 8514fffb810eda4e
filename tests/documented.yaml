# What the user docs of the releases show. These keep working; all else is free to change.

calls:  # the arguments by position, then `*` and those by name
  train: job, *, resume, overwrite, callbacks
  load: model, *, allow_plugins, batch_size, device
  export_model: model, out, *, format, int8, heads, allow_plugins, dev
  compare: job, *, seeds, ablate, mend
  load_backbone: source
  testing.check_head: head, rows, *, score, steps
  Tokenizer.load: source
  Reader: tokenizer
  Reader.rows: source
  Row: values, source, line
  Shared: owner, target, *, weight
  Task: name, reader, heads, *, train, dev, test
  Trainer: backbone, task
  MultiHeadTrainer: backbone, tasks
  Trainer.fit: output, *, resume, overwrite
  Trainer.evaluate: split
  Trainer.save: folder
  Trainer.start_from: model, heads, rename
  Trainer.extend: model, *, allow_plugins, layers_from
  Trainer.program: task, mode
  Distillation: student, model
  Predictor.predict: rows, task, top_k
  Predictor.predict_file: path, task, top_k
  cross_entropy: logits, labels
  binary_cross_entropy: logits, labels
  squared_error: values, labels
  sum_where: losses, present

names:
  palm: [PalmError, Transformer, Model, Reporter, Backbone, Optimizer, Attr, IGNORE, Tensors, Loss,
    Source, Example, Classify, MultiLabel, Regress, Match, Embed, Tag, Extract, Parse, Span,
    MaskedLM, Classes, LabelSets, Values, Matches, Preferences, Vectors, Tags, Extractions, Trees,
    Answers, MaskedTokens]
  palm.readers.encodings: [Encoding]
  palm.targets.mistakes: [Mistake]
  palm.targets.teaching: [Teaching]
  palm.Predictor: [evaluate]
  palm.Trainer: [updates, average]
  palm.Callback: [on_start, on_batch, before_update, after_update, after_evaluation, on_end]
  palm.Head: [target_type, inputs, label_axes, other_label_axes, eager_loss, usual_rate,
    usual_passes, compares_rows, starts_from_rows, start, build, forward, loss, options]
  palm.Target: [encoding, metric, lower_is_better, label_attrs, output_attrs, observe, settle, gold,
    encode, decode, score, expect_texts, file_keys, label_sets, calibration]
  palm.targets.protocols.GivesScores: [pair_scores]
  palm.targets.protocols.Calibrates: [calibrate]
  palm.targets.protocols.RelatesRows: [relate]
  palm.targets.protocols.KnowsItsLabels: [knows_any]
  palm.targets.protocols.PairsLabels: [pair_labels]
  palm.targets.protocols.PairsValues: [pair_values]
  palm.targets.protocols.FindsMistakes: [find_mistakes]
  palm.targets.protocols.MeasuresFiringRate: [boldness]
  palm.targets.protocols.MakesSamples: [sample_rows]

keys:
  job: [format_version, backbone, output, tasks, trainer, start_from, extend, export]
  backbone: [type, pretrained, tokenizer, lowercase, dropout, revision, pooling, hidden_size, layers, attention_heads,
    intermediate_size, max_positions]
  task: [mix_ratio, auxiliary, batch_size, epochs, rate_scale, private_layers, group_by, stratify, train,
    dev, test, unlabelled, reader, heads]
  reader: [type, text, text_pair, max_length, stride, max_question_length, mask_rate, format, columns, encoding,
    delimiter, quoting, header_line, decimal, shape, marks]
  teacher: [model, head, weight, final_weight, temperature, allow_plugins]
  start_from: [model, heads, rename, allow_plugins]
  export: [format, int8, heads]
  trainer: [epochs, steps, batch_size, accumulate, temperature, seed, optimizer, learning_rate, head_learning_rate,
    head_start, layer_decay, weight_decay, decay_words, clip_norm, schedule, warmup, groups, loss_weighting,
    average, pcgrad, eval_every, best_metric, calibrate, keep_model, patience, log_every, save_every,
    keep_checkpoints, watch_heads, affinity, tensorboard, callbacks, kernels, static, shard, threads,
    device, precision]
  group: [match, optimizer, learning_rate, weight_decay, frozen, l1, l2, max_norm]
  ema: [type, decay]
  window: [type, rate, minimum, maximum]
  adamw: [type, beta1, beta2, epsilon]
  adam: [type, beta1, beta2, epsilon]
  sgd: [type, momentum]
  adagrad: [type, epsilon]
  classify: [type, label, share, weight, teacher, labels, abstain, rename, class_weights, label_smoothing,
    init_from, activation, likeness, dropout]
  multilabel: [type, label, share, weight, teacher, labels, separator, threshold, rename, init_from, activation,
    dropout]
  regress: [type, label, share, weight, teacher, mean, scale, likeness, dropout]
  match: [type, label, share, weight, teacher, labels, abstain, rename, pairwise, margin, likeness, dropout]
  embed: [type, label, share, weight, teacher, labels, rename, temperature, dropout]
  tag: [type, label, share, weight, teacher, labels, scheme, crf, unit, offsets, rename, init_from, dropout]
  extract: [type, label, share, weight, teacher, labels, relations, relation_labels, max_span_length, threshold,
    overlaps, unit, offsets, rename, dropout]
  parse: [type, label, share, weight, teacher, labels, head, rename, dropout]
  span: [type, label, share, weight, teacher, max_answer_length, n_best, null_threshold, unanswerable,
    init_from, dropout]
  mlm: [type, label, share, weight, teacher, top_k, init_from, activation, dropout]

flags:
  init: [--output, -o, --example, --reader]
  check: [--json, --suspects]
  train: [--resume, --overwrite, --workers]
  evaluate: [--task, --heads, --json, --by, --labels, --mistakes, --keep, --reader, --batch-size, --device,
    --allow-plugins]
  predict: [--task, --heads, --keep, --output, -o, --text, --top-k, --reader, --batch-size, --device, --allow-plugins]
  export: [--format, --int8, --heads, --dev, --json, --allow-plugins]
  serve: [--host, --port, --batch-size, --max-body-bytes, --max-rows, --max-windows, --max-queue, --device,
    --allow-plugins]
  compare: [--seeds, --ablate, --mend, --json]
  report: []
  migrate: [--weights, --task-dir]

routes: {/health: [get], /model: [get], /predict: [post]}
