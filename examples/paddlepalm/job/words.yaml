reader: mlm
paradigm: mlm
train_file: data/intent.train.tsv
