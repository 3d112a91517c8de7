"""From the options of a request to its complete `GenerationConfig`, for one model."""

from collections.abc import Callable

from charrnn.errors import CharRNNError
from charrnn.inference.style import Style
from charrnn.options import GenerationConfig, SampleOptions
from charrnn.store.model_file import SavedModel

# docs/defaults.md says how these were chosen.
_PARTICLES, HORIZON = 12, 40
_TEMPERATURE, _TEMPERATURE_WITH_PHRASES = 0.5, 0.3  # Phrases add variety, and mistakes.
_PARTICLES_FOR_FORMS = 64  # Few continuations fit the text after a gap, or a rhyme.
_MAX_SEARCH_LOGITS = 20_000_000


def resolve(
    options: SampleOptions, model: SavedModel, style: Callable[[], Style], has_check: bool = False
) -> GenerationConfig:
    """Fill in the options that are None, and validate the result. Plain sampling needs no style."""
    is_plain = bool(options.beam_width) or not options.is_random or options.particles == 1
    needs_search = options.include or options.cast or has_check
    has_gaps = options.template or options.poem
    particles, temperature = options.particles or _PARTICLES, 1.0
    if not options.particles:
        particles = _PARTICLES_FOR_FORMS if has_gaps else particles
        is_plain |= options.sample is not None
        is_plain |= model.is_classic and not (has_gaps or needs_search)
    if not is_plain:
        temperature = default_temperature(style(), style().has_phrases)
        is_free = not (options.particles or has_gaps or needs_search or options.pattern)
        is_plain = temperature == 1 and is_free  # A search would only be slower.
    particles = 1 if is_plain else particles

    # char-rnn-tensorflow reads a prompt from a zero state, and stops after exactly -n tokens.
    is_like_tf1 = particles == 1 and (model.is_classic or options.sample is not None)
    continues_plainly = particles == 1 and bool(options.prime or options.template)
    plans_ahead = has_gaps or options.include or options.pattern or has_check
    restricts = options.exclude or options.real_words or options.word_list or options.max_quote
    config = options.with_defaults(temperature=temperature, allow_copies=model.is_classic).as_class(
        GenerationConfig,
        particles=particles,
        starts_paragraph=not (is_like_tf1 or continues_plainly),
        ends_with_sentence=not is_like_tf1,
        horizon=GenerationConfig.horizon if plans_ahead else HORIZON,
        # What the user asks for comes before what the text suggests.
        keeps_form=particles > 1 and not (plans_ahead or restricts),
    )
    _check_options(model, config)
    return config


def default_temperature(style: Style, with_phrases: bool) -> float:
    """Sharpening would leave only the commonest kinds of name, so it fades where words are new."""
    lowest = _TEMPERATURE_WITH_PHRASES if with_phrases else _TEMPERATURE
    return round(1 / (1 + (1 / lowest - 1) * style.repetitiveness), 2)


def _check_options(model: SavedModel, options: GenerationConfig) -> None:
    if options.novel and not model.has_records:
        raise CharRNNError(
            "--novel works on records, but this model was trained on continuous text. "
            "Use --max_quote to limit copying, or train with --records."
        )
    if (options.min_length or options.max_length) and not model.has_records:
        for name in "n", "pattern", "template", "lines", "poem":
            if getattr(options, name) not in (None, []):
                raise CharRNNError(
                    "On continuous text, --min_length and --max_length can't be combined with -n, "
                    "--lines, --pattern, --template or verse, which set the length too."
                )
    if options.cast and (options.particles == 1 or model.tokenizer.has_words):
        raise CharRNNError("--cast needs the default search, and a character-level model.")
    for name in ("pattern", "template", "real_words", "word_list", "rhyme", "syllables", "metre"):
        if getattr(options, name) and model.tokenizer.has_words:
            raise CharRNNError(
                f"--{name} needs a character-level model, but this one generates whole words of "
                f"its training text. Remove --{name}."
            )
    if options.sample == 2 and model.tokenizer.has_words:
        raise CharRNNError(
            "--sample 2 needs a character-level model, but this one generates whole words. "
            "Use --sample 1, which already samples once per word."
        )
    max_rows = _MAX_SEARCH_LOGITS // len(model.tokenizer)
    for name in ("beam_width", "particles"):
        if (getattr(options, name) or 0) > max_rows:
            raise CharRNNError(
                f"--{name} times the vocabulary size must be at most {_MAX_SEARCH_LOGITS:,}. "
                f"For this model, use at most {max_rows:,}."
            )
