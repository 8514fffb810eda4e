"""The shared encoder, and the formats that its pretrained weights come in."""

BACKBONES = {"transformer": "palm.backbones.transformer:Transformer"}
