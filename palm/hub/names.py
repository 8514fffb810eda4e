"""The files of a pretrained model's folder."""

MANIFEST = "palm.json"
OLD_CONFIGS = ("ernie_config.json", "bert_config.json")
CONFIGS = (MANIFEST, "config.json", "model_config.json", *OLD_CONFIGS)
SAFETENSORS = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
PDPARAMS = "model_state.pdparams"
PICKLE_ADVICE = (
    "palm does not open PyTorch's pytorch_model.bin, a pickle that can run code. Convert it where "
    "PyTorch is installed: load the model with transformers and call save_pretrained(FOLDER), "
    "which writes model.safetensors, and save its tokenizer to the same folder."
)
