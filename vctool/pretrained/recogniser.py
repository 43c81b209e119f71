"""Whisper's transcript of a recording, decoded greedily."""

from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio, fix_length
from vctool.errors import UsageError
from vctool.features.segments import find_split_points, split_audio
from vctool.pretrained.hub import load_model_file
from vctool.pretrained.onnx_graph import Graph
from vctool.pretrained.whisper import (
    ARCHITECTURES,
    HEAD_WIDTH,
    RATE,
    Encoder,
    add_attention,
    add_feed_forward,
    load_weights,
)

WINDOW_SECONDS = 30
MAX_TOKEN_COUNT = 440  # the decoder has 448 positions, including the prompt
# Stops repetition loops. The limit is in characters, because tokens per character vary tenfold between scripts.
MAX_CHARACTERS_PER_SECOND = 40
MIN_SPLIT_SECONDS = 8  # in a shorter segment, only a repetition loop reaches MAX_TOKEN_COUNT

type DecoderState = dict[str, Array]  # the attention keys and values of one transcript


class Transcript(NamedTuple):
    text: str
    language: str
    mean_log_probability: float  # over the tokens, including each end token


class Decoder:
    """Whisper's decoder, which takes one token at each step. The caller owns the key-value cache."""

    def __init__(self, repository: str, layer_count: int) -> None:
        self.weights = load_weights(repository, ("decoder.", "encoder.layer_norm"))
        self.width = len(self.weights["decoder.layer_norm.bias"])
        layer_names = [f"decoder.layers.{index}" for index in range(layer_count)]
        input_type = f"float[1,?,{self.width}]"
        head_count = self.width // HEAD_WIDTH

        graph = Graph(self.weights, eight_bit=False)
        encoded = graph.add_layer("LayerNormalization", "encoded", "encoder.layer_norm")
        projections = [
            graph.add_dense(encoded, f"{name}.encoder_attn.{part}_proj") for name in layer_names for part in "kv"
        ]
        self._projection_session = graph.create_session(f"{input_type} encoded", projections)

        self._past_names = [f"past{index}" for index in range(2 * layer_count)]
        self._cross_names = [f"cross{index}" for index in range(2 * layer_count)]
        graph = Graph(self.weights, eight_bit=False)
        hidden = "token"
        cache_outputs = []
        for index, name in enumerate(layer_names):
            normalised = graph.add_layer("LayerNormalization", hidden, f"{name}.self_attn_layer_norm")
            key_value = slice(2 * index, 2 * index + 2)
            for past, part in zip(self._past_names[key_value], "kv", strict=True):
                projection = graph.add_dense(normalised, f"{name}.self_attn.{part}_proj")
                cache_outputs.append(graph.add_node("Concat<axis=1>", past, projection))
            hidden = add_attention(graph, hidden, f"{name}.self_attn", head_count, cache_outputs[key_value])
            hidden = add_attention(graph, hidden, f"{name}.encoder_attn", head_count, self._cross_names[key_value])
            hidden = add_feed_forward(graph, hidden, name)
        inputs = ", ".join(f"{input_type} {name}" for name in ("token", *self._past_names, *self._cross_names))
        output = graph.add_layer("LayerNormalization", hidden, "decoder.layer_norm")
        self._step_session = graph.create_session(inputs, [output, *cache_outputs])

    def create_state(self, encoded: Array) -> DecoderState:
        """Return the state before the first token, for the encoder's (frames, width) output."""
        projections = self._projection_session.run(None, {"encoded": encoded[None]})
        state = dict(zip(self._cross_names, projections, strict=True))
        return state | dict.fromkeys(self._past_names, np.zeros((1, 0, self.width), np.float32))

    def decode_step(self, state: DecoderState, token: int) -> Array:
        """Append `token` to `state`, and return the logits of the next token."""
        embeddings = self.weights["decoder.embed_tokens.weight"]
        row = embeddings[token] + self.weights["decoder.embed_positions.weight"][state["past0"].shape[1]]
        hidden, *cache_outputs = self._step_session.run(None, state | {"token": row[None, None]})
        state |= zip(self._past_names, cache_outputs, strict=True)
        return embeddings @ hidden[0, 0]


class GenerationConfig(msgspec.Struct):
    decoder_start_token_id: int
    eos_token_id: int
    no_timestamps_token_id: int
    lang_to_id: dict[str, int]
    task_to_id: dict[str, int]
    suppress_tokens: list[int]
    begin_suppress_tokens: list[int]


class Recogniser:
    """It is immutable after construction, so threads may share one."""

    def __init__(self, size: str) -> None:
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise UsageError(
                "--words and --transcripts need an extra; in the checkout, run: pip install '.[words]'"
            ) from error
        repository = f"openai/whisper-{size}"
        self._config = load_model_file(
            repository,
            "generation_config.json",
            lambda path: msgspec.json.decode(path.read_bytes(), type=GenerationConfig),
        )
        self._tokenizer = load_model_file(
            repository, "tokenizer.json", lambda path: Tokenizer.from_file(str(path)).compile()
        )
        layer_count = ARCHITECTURES[repository].layer_count
        self._encoder = Encoder(repository, (layer_count,), eight_bit=False)
        self._decoder = Decoder(repository, layer_count)
        self.languages = {name.strip("<|>"): token for name, token in self._config.lang_to_id.items()}

    def transcribe(self, audio: Audio, language: str | None) -> Transcript:
        """Transcribe `audio` in `language`, or if that is None, in the language detected in its first segment."""
        text = ""
        log_probabilities: list[float] = []
        for segment in split_audio(audio):
            samples = segment.audio.samples[segment.lead : len(segment.audio.samples) - segment.tail]
            normalised = Audio(samples / (np.abs(samples).max() or 1) * 0.7, audio.rate).resample_to(RATE)
            segment_text, language, segment_log_probabilities = self._transcribe_segment(normalised, language)
            text += segment_text
            log_probabilities += segment_log_probabilities
        assert language
        return Transcript(text.strip(), language, float(np.mean(log_probabilities)))

    def _transcribe_segment(self, samples: Array, language: str | None) -> tuple[str, str, list[float]]:
        """Return the text, the language and each token's log probability.

        A segment whose transcript exceeds MAX_TOKEN_COUNT is split at a pause and transcribed in parts.
        """
        config = self._config
        seconds = len(samples) / RATE
        state = self._decoder.create_state(self._encoder.encode_samples(fix_length(samples, WINDOW_SECONDS * RATE)))
        logits = self._decoder.decode_step(state, config.decoder_start_token_id)
        language = language or max(self.languages, key=lambda name: logits[self.languages[name]])
        for token in (self.languages[language], config.task_to_id["transcribe"], config.no_timestamps_token_id):
            logits = self._decoder.decode_step(state, token)
        logits[config.begin_suppress_tokens] = -np.inf
        tokens: list[int] = []
        log_probabilities = []
        text = ""
        while len(tokens) < MAX_TOKEN_COUNT and len(text) < MAX_CHARACTERS_PER_SECOND * (seconds + 1):
            logits[config.suppress_tokens] = -np.inf
            text_logits = logits[: config.eos_token_id + 1]
            token = int(text_logits.argmax())
            log_probabilities.append(-float(np.log(np.exp(text_logits - text_logits[token]).sum())))
            if token == config.eos_token_id:
                break
            tokens.append(token)
            text = self._tokenizer.decode(tokens)
            logits = self._decoder.decode_step(state, token)
        if len(tokens) == MAX_TOKEN_COUNT and seconds > MIN_SPLIT_SECONDS:
            cuts = find_split_points(np.square(samples), RATE, seconds / 3, 2 * seconds / 3)
            text = "".join(self._transcribe_segment(part, language)[0] for part in np.split(samples, cuts[1:]))
        return text, language, log_probabilities


@cache
def load_recogniser(size: str) -> Recogniser:
    return Recogniser(size)
