"""The losses by which a head or the encoder learns from a teacher."""

from palm.attrs import Arrays
from palm.backbones.backbone import Tensors
from palm.heads.head import Loss
from palm.runtime import Tensor, nn

F = nn.functional


def with_soft_labels(own: Loss, form: str, outputs: Tensors, labels: Tensors) -> Loss:
    """A head's own loss and its gap to the teacher, each with its share of every label."""
    shares, rest = labels["teacher_share"], labels["label_share"].sum()
    gaps = _gaps(form, outputs, labels)
    # As in the head's own loss, a row counts once however many labels it could have.
    counts = shares.max(axis=-1) if form == "sigmoid" else shares
    return Loss(own[0] * rest + (gaps * shares).sum(), own[1] * rest + counts.sum())


def count_with_soft_labels(own: float, form: str, labels: Arrays) -> float:
    """The count of `with_soft_labels`."""
    shares = labels["teacher_share"]
    counts = shares.max(axis=-1) if form == "sigmoid" else shares
    return float(own * labels["label_share"].sum() + counts.sum())


def vector_loss(encoded: Tensors, labels: Tensors) -> Loss:
    """Hidden-state distillation: each token's squared distance to the teacher's vector."""
    real, gaps = encoded["mask"].astype("float32"), encoded["tokens"] - labels["vectors"]
    return Loss(((gaps * gaps).sum(-1) * real).sum() * labels["scale"].sum(), real.sum())


def _gaps(form: str, outputs: Tensors, labels: Tensors) -> Tensor:
    """Squared errors, or KL divergences times T², which keeps their gradients' size."""
    soft, temperature = labels["teacher"], labels["temperature"].sum()
    if form == "value":
        return (outputs["values"].astype("float32") - soft).square()
    logits, size = outputs["logits"].astype("float32") / temperature, temperature * temperature
    if form == "sigmoid":
        crossed = F.binary_cross_entropy_with_logits(logits, soft, reduction="none")
        return (crossed + _p_log_p(soft) + _p_log_p(1 - soft)) * size
    if "taken_for" in labels:
        own = F.softmax(logits)
        taken_for = labels["taken_for"] if own.ndim == 2 else labels["taken_for"].unsqueeze(1)
        new = (own * labels["is_new"]).sum(axis=-1, keepdim=True)
        logs = (own + new * taken_for + 1e-30).log()
    else:
        logs = F.log_softmax(logits)
    return (_p_log_p(soft) - soft * logs).sum(axis=-1) * size


def _p_log_p(shares: Tensor) -> Tensor:
    return shares * shares.clip(min=1e-30).log()
