"""Made-up titles for the synthetic world."""

import numpy as np

# topic: (subjects, things)
TOPICS = {
    "football": (
        "Football club|Star striker|Soccer coach|Goalkeeper|League champions|Midfielder",
        "cup final|penalty shootout|soccer transfer|league match|winning goal|football season",
    ),
    "markets": (
        "Stock market|Central bank|Hedge fund|Bond investors|Wall Street|Stock trader",
        "interest rates|quarterly earnings|share prices|inflation forecast|dividend|stock rally",
    ),
    "politics": (
        "Senator|Parliament|Prime minister|Opposition party|Governor|Election candidate",
        "election campaign|senate vote|ballot reform|coalition talks|voter poll|party congress",
    ),
    "health": (
        "Doctors|Hospital|Heart surgeon|Nurses|Medical clinic|Cancer patient",
        "flu vaccine|blood pressure drug|diabetes treatment|clinical trial|therapy|virus symptoms",
    ),
    "food": (
        "Chef|Bakery|Home cook|Restaurant|Pastry cook|Pizza maker",
        "pasta recipe|chocolate dessert|soup menu|roast dinner|sourdough bread|curry dish",
    ),
    "travel": (
        "Airline|Tourists|Cruise line|Beach hotel|Backpacker|Travel agent",
        "island vacation|cheap flights|holiday resort|sightseeing tour|airport lounge|weekend trip",
    ),
    "technology": (
        "Software firm|Chip maker|App developer|Tech startup|Programmer|Phone maker",
        "smartphone update|laptop processor|cloud software|computer chip|mobile app|web browser",
    ),
    "movies": (
        "Film director|Movie studio|Actress|Screenwriter|Movie star|Film critic",
        "box office hit|movie sequel|film festival|cinema premiere|movie trailer|film role",
    ),
    "music": (
        "Rock band|Pop singer|Jazz pianist|Rapper|Orchestra|Guitarist",
        "new album|concert tour|hit song|music award|live gig|chart single",
    ),
    "weather": (
        "Forecasters|Weather service|Meteorologist|Storm chaser|Hurricane center|Weather station",
        "snow storm|heavy rain|heat wave|tornado warning|cold front|thunderstorms",
    ),
    "cars": (
        "Carmaker|Auto dealer|Car mechanic|Truck maker|Test driver|Car designer",
        "electric sedan|pickup truck|sports car|turbo engine|hybrid SUV|vehicle recall",
    ),
    "space": (
        "Astronomers|Space agency|Astronaut|Observatory|Rocket engineers|Mars rover",
        "distant galaxy|moon landing|rocket launch|black hole|comet orbit|space telescope",
    ),
}
_VERBS = (
    "talks about|looks ahead to|has news on|surprises with|takes stock of|faces questions on|weighs in on"
)
_PLACES = "Alderby|Brookmere|Carrow|Dunwick|Eastmoor|Farrow|Glenby|Harlow|Inglewick|Juniper|Kelby|Larkhill"
_HOOKS = "Exclusive: |Shocking: |Breaking: "


def make_titles(topics: np.ndarray, hooked: np.ndarray, rng: np.random.Generator) -> list[str]:
    """A title for each news, from the words of its topic. ``hooked`` ones begin with a lure."""
    words = [
        [part.split("|") for part in (subjects, _VERBS, things, _PLACES, _HOOKS)]
        for subjects, things in TOPICS.values()
    ]
    titles = []
    for topic, has_hook, draws in zip(
        topics, hooked, rng.integers(1 << 30, size=(len(topics), 5)).tolist(), strict=True
    ):
        subject, verb, thing, place, hook = (
            part[draw % len(part)] for part, draw in zip(words[topic], draws, strict=True)
        )
        titles.append(f"{hook if has_hook else ''}{subject} {verb} {thing} in {place}")
    return titles
