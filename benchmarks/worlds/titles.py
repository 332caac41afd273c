"""The synthetic worlds' titles are put together from these stock phrases."""

import numpy as np

# Each topic has the subjects and the objects of its titles. A bar separates alternatives.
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
_TOWNS = "Alderby|Brookmere|Carrow|Dunwick|Eastmoor|Farrow|Glenby|Harlow|Inglewick|Juniper|Kelby|Larkhill"
_HOOKS = "Exclusive: |Shocking: |Breaking: "


def make_titles(topics: np.ndarray, has_hook: np.ndarray, rng: np.random.Generator) -> list[str]:
    """Return a title for each article, made from the words of its topic.

    ``topics`` [articles] has indices into ``TOPICS``. Where ``has_hook`` [articles] is true, the title begins with a
    clickbait word, such as "Shocking: ".
    """
    phrases_by_topic = []
    for subjects, objects in TOPICS.values():
        title_parts = (subjects, _VERBS, objects, _TOWNS, _HOOKS)
        phrases_by_topic.append([part.split("|") for part in title_parts])
    part_count = len(phrases_by_topic[0])
    draws_by_article = rng.integers(1 << 30, size=(len(topics), part_count)).tolist()

    titles = []
    for topic, is_hooked, draws in zip(topics, has_hook, draws_by_article, strict=True):
        phrases_and_draws = zip(phrases_by_topic[topic], draws, strict=True)
        chosen_phrases = [phrases[draw % len(phrases)] for phrases, draw in phrases_and_draws]
        subject, verb, title_object, town, hook = chosen_phrases
        title = f"{subject} {verb} {title_object} in {town}"
        titles.append(hook + title if is_hooked else title)
    return titles
