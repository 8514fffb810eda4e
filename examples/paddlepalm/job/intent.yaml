reader: cls
paradigm: cls
n_classes: 3
train_file: data/intent.train.tsv
pred_file: data/intent.test.tsv
