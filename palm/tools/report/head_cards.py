"""One head's confusions, scores per label and mistakes."""

from collections.abc import Iterator, Sequence

from palm.tools.report.charts import scatter_chart, share_chart
from palm.tools.report.markup import Html, bar, breakable, card, chip, number, table, tag
from palm.tools.report.matrices import confusion_card
from palm.tools.report.records import Confidence, HeadDetails, Mistakes, WrongRow

_FIRST_MISTAKES = 20
_TITLES = {
    "confidence": "Most confident mistakes",
    "error": "Largest errors",
    "margin": "Worst reversals",
    "errors": "Rows with the most errors",
}


def head_cards(details: HeadDetails) -> Iterator[Html]:
    if details.pairs:
        yield _pair_card(details)
    if details.labels:
        yield _label_card(details)
    if details.confusion:
        yield confusion_card(details.confusion, details.unit, details.label_count)
    if points := details.points:
        title = "Predictions against gold"
        note = f"Gold runs across and predictions up, for {len(points):,} of {details.rows:,} rows."
        yield card(title, scatter_chart(points, title=title), note=note)
    if details.confidence:
        yield from _confidence_cards(details.confidence)
    if details.mistakes:
        yield _mistake_card(details.mistakes, details)


def _pair_card(details: HeadDetails) -> Html:
    entries = []
    for pair in details.pairs:
        gold = chip(pair.gold, "good") if pair.gold else tag("em", "nothing")
        predicted = chip(pair.predicted, "bad") if pair.predicted else tag("em", "nothing")
        summary = tag("summary", tag("b", number(pair.count)), tag("span", gold, " → ", predicted))
        rows = [_mistake_table(pair.rows, details)] if pair.rows else []
        if len(pair.rows) < pair.row_count:
            rows.append(tag("p", f"The {len(pair.rows)} worst of {pair.row_count:,} rows."))
        entries.append(tag("details", summary, rows))
    which = f"{len(entries)} of {details.pair_count:,} pairs"
    note = f"Counts of {details.unit}, gold → predicted, for {which}. Each opens its rows."
    return card("Commonest confusions", tag("div", entries, class_="scroll pairs"), note=note)


def _label_card(details: HeadDetails) -> Html:
    rows = [
        [
            tag("bdi", breakable(one.label)),
            *map(number, (one.support, one.precision, one.recall)),
            [bar(one.f1), number(one.f1)],
        ]
        for one in details.labels
    ]
    content = table(["label", details.unit, "precision", "recall", "f1"], rows, "lrrrr")
    note = f"{len(rows)} of {details.label_count:,} labels, the worst first."
    return card("Scores per label", content, note=note)


def _confidence_cards(confidence: Confidence) -> Iterator[Html]:
    title, bins = "Reliability", confidence.bins
    tips = [
        f"{count:,} scored about {score:.2f}: {right:.1%} right" for score, right, count in bins
    ]
    note = "The score runs across and the share that is right up; on the dashed line they agree. "
    note += "Calibrated on dev." if confidence.calibrated else "Uncalibrated."
    chart = share_chart([one[:2] for one in bins], tips, title=title, diagonal=True)
    yield card(title, chart, note=note)
    title, cuts = "Accuracy against the share answered", confidence.cuts
    tips = [
        f"From {least:.3f}: {kept:.1%} answered, {right:.1%} right" for kept, right, least in cuts
    ]
    chart = share_chart([one[:2] for one in cuts], tips, title=title, diagonal=False)
    yield card(title, chart, note="The share kept runs across, the surest first, and accuracy up.")


def _mistake_card(mistakes: Mistakes, details: HeadDetails) -> Html:
    if not mistakes.worst:
        return card("No mistakes", note="Every row is right.", wide=True)
    first, rest = mistakes.worst[:_FIRST_MISTAKES], mistakes.worst[_FIRST_MISTAKES:]
    content = [_mistake_table(first, details)]
    if rest:
        summary = tag("summary", f"Show {len(rest):,} more")
        content.append(tag("details", summary, _mistake_table(rest, details)))
    if len(mistakes.worst) < mistakes.count:
        command = tag("code", "palm evaluate RUN FILE --mistakes wrong.csv")
        content.append(tag("p", "For every mistake on a file, run ", command))
    note = f"{len(mistakes.worst):,} of {mistakes.count:,}."
    return card(_TITLES.get(mistakes.order, "Worst mistakes"), content, note=note, wide=True)


def _mistake_table(wrong: Sequence[WrongRow], details: HeadDetails) -> Html:
    rows = [
        [
            [tag("bdi", one.file), f", {one.unit} {one.line}"] if details.files[1:] else one.line,
            [tag("p", text, dir="auto") for text in one.texts],
            _chips(one.gold, one.predicted, "good"),
            _chips(one.predicted, one.gold, "bad"),
            number(one.size),
        ]
        for one in wrong
    ]
    place = "place" if details.files[1:] else wrong[0].unit
    size = details.mistakes.order if details.mistakes else ""
    header = [place, "text", "gold", "predicted", size]
    return tag("div", table(header, rows, "ltllr"), class_="mistakes")


def _chips(texts: Sequence[str], others: Sequence[str], colour: str) -> list[Html]:
    """What both sides have is no part of the mistake, and stays grey."""
    chips = [chip(text, "neutral" if text in others else colour) for text in texts]
    return chips or [tag("em", "nothing")]
