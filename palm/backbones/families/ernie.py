"""ERNIE: BERT, with a task table if its settings have `use_task_id`."""

from dataclasses import replace

from palm.backbones.families.bert import BERT

ERNIE = replace(BERT, title="ERNIE")
