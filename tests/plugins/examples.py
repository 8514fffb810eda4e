"""The worked plug-ins at the top of the repository, found as a job finds them."""

from pathlib import Path

import palm
from palm.plugins import find_class

ROOT = Path(__file__).parent.parent.parent
Ordinal = find_class("heads/ordinal.py:Ordinal", {}, palm.Head, ROOT)
BiLSTM = find_class("backbones/bilstm.py:BiLSTM", {}, palm.Backbone, ROOT)
Brat = find_class("readers/brat.py:Brat", {}, palm.Reader, ROOT)
