"""From the options of a request to its complete `GenerationConfig`, for one model."""

from charrnn.data.corpus import MAX_LIST_ITEM_CHARS
from charrnn.errors import CharRNNError
from charrnn.options import GenerationConfig, SampleOptions
from charrnn.store.model_file import SavedModel

# docs/defaults.md says how these were chosen.
_PARTICLES, _TEMPERATURE = 16, 0.5
_PARTICLES_FOR_FORMS = 64  # Few continuations fit the text after a gap, or a rhyme.
_MAX_SEARCH_LOGITS = 20_000_000


def resolve(options: SampleOptions, model: SavedModel, has_check: bool = False) -> GenerationConfig:
    """Fill in the options that are None, and validate the result."""
    # Sharpening would leave only the commonest kinds of name in a list.
    is_list = model.has_records and model.longest_record <= MAX_LIST_ITEM_CHARS
    default_particles = [  # The first row that applies decides.
        (options.sample is not None, 1),
        (options.template or options.poem, _PARTICLES_FOR_FORMS),
        (options.include or has_check, _PARTICLES),
        (model.is_classic or (is_list and not options.pattern), 1),
        (True, _PARTICLES),
    ]
    particles = options.particles or next(count for applies, count in default_particles if applies)
    if options.beam_width or not options.is_random:
        particles = 1
    # char-rnn-tensorflow reads a prompt from a zero state, and stops after exactly -n tokens.
    is_like_tf1 = particles == 1 and (model.is_classic or options.sample is not None)
    continues_plainly = particles == 1 and bool(options.prime or options.template)
    config = options.with_defaults(
        temperature=_TEMPERATURE if particles > 1 and not is_list else 1.0,
        allow_copies=model.is_classic,
    ).as_class(
        GenerationConfig,
        particles=particles,
        starts_paragraph=not (is_like_tf1 or continues_plainly),
        ends_with_sentence=not is_like_tf1,
    )
    _check_options(model, config)
    return config


def _check_options(model: SavedModel, options: SampleOptions) -> None:
    for name in ("novel", "min_length", "max_length"):
        if getattr(options, name) and not model.has_records:
            instead = "--max_quote to limit copying" if name == "novel" else "-n to set the length"
            raise CharRNNError(
                f"--{name} works on records, but this model was trained on continuous text. "
                f"Use {instead}, or train with --records."
            )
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
