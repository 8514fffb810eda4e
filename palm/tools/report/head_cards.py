"""One head's confusions, scores per label and worst mistakes."""

from collections.abc import Iterator, Sequence

from palm.tools.report.charts import scatter_chart, share_chart
from palm.tools.report.files import Data
from palm.tools.report.markup import Html, bar, breakable, card, number, table, tag
from palm.tools.report.matrices import confusion_card

_TITLES = {
    "confidence": "Most confident mistakes",
    "error": "Largest errors",
    "margin": "Worst reversals",
    "errors": "Rows with the most errors",
}


def head_cards(details: Data) -> Iterator[Html]:
    if "confusion" in details:
        yield confusion_card(details["confusion"], details["unit"], details["label_count"])
    if details.get("labels"):
        yield _label_card(details["labels"], details["unit"], details["label_count"])
    if "points" in details:
        title, count = "Predictions against gold", len(details["points"])
        note = f"Gold runs across and predictions up, for {count:,} of {details['rows']:,} rows."
        yield card(title, scatter_chart(details["points"], title=title), note=note)
    if "confidence" in details:
        yield from _confidence_cards(details["confidence"])
    if "mistakes" in details:
        yield _mistake_card(details["mistakes"], details["place"])


def _confidence_cards(confidence: Data) -> Iterator[Html]:
    title, bins = "Reliability", confidence["bins"]
    tips = [
        f"{count:,} scored about {score:.2f}: {right:.1%} right" for score, right, count in bins
    ]
    note = "The score runs across and the share that is right up; on the dashed line they agree. "
    note += "Calibrated on dev." if confidence["calibrated"] else "Uncalibrated."
    chart = share_chart([one[:2] for one in bins], tips, title=title, diagonal=True)
    yield card(title, chart, note=note)
    title, cuts = "Accuracy against the share answered", confidence["cuts"]
    tips = [
        f"From {least:.3f}: {kept:.1%} answered, {right:.1%} right" for kept, right, least in cuts
    ]
    chart = share_chart([one[:2] for one in cuts], tips, title=title, diagonal=False)
    yield card(title, chart, note="The share kept runs across, the surest first, and accuracy up.")


def _label_card(labels: Sequence[Data], unit: str, count: int) -> Html:
    rows = [
        [
            breakable(one["label"]),
            *(number(one[key]) for key in ("support", "precision", "recall")),
            [bar(one["f1"]), number(one["f1"])],
        ]
        for one in labels
    ]
    note = f"The {len(rows)} commonest of {count:,}." if len(rows) < count else None
    content = table(["label", unit, "precision", "recall", "f1"], rows, "lrrrl")
    return card("Scores per label", content, note=note or f"All {count}, the commonest first.")


def _mistake_card(mistakes: Data, place: str) -> Html:
    order, worst = mistakes["order"], mistakes["worst"]
    if not worst:
        return card("No mistakes", note="Every row is right.", wide=True)
    rows = [
        [
            one["line"],
            [tag("p", text, dir="auto") for text in one["texts"]],
            _chips(one["gold"], one["predicted"], "good"),
            _chips(one["predicted"], one["gold"], "bad"),
            number(one["size"]),
        ]
        for one in worst
    ]
    content = table([place, "text", "gold", "predicted", order], rows, "rtllr")
    note = f"{len(worst)} of {mistakes['count']:,}."
    title = _TITLES.get(order, "Worst mistakes")
    return card(title, tag("div", content, class_="mistakes"), note=note, wide=True)


def _chips(texts: Sequence[str], others: Sequence[str], colour: str) -> list[Html]:
    """What both sides have is no part of the mistake, and stays grey."""
    chips = [
        tag("bdi", breakable(text), class_=f"chip {'neutral' if text in others else colour}")
        for text in texts
    ]
    return chips or [tag("em", "nothing")]
