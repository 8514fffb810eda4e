reader: ner
paradigm: ner
n_classes: 3
use_crf: True
label_map_config: data/label_map.json
train_file: data/slots.train.tsv
pred_file: data/slots.test.tsv
