"""Reading a checkpoint into a program, its weights and its text recipe."""

from dataclasses import dataclass
from pathlib import Path

from latechunk.errors import LatechunkError, check_choice
from latechunk.operations import Embed, Head, Operation, Program, Role
from latechunk.text.recipe import Prompt, Recipe
from latechunk_export.architectures import ARCHITECTURES, recognise
from latechunk_export.architectures.base import Encoder
from latechunk_export.checkpoint import Checkpoint
from latechunk_export.known_models import known_prefixes
from latechunk_export.modules import Dense, Modules, declared_head, read_modules, refuse_multi_vector
from latechunk_export.network import Network, States
from latechunk_export.tensors import Tensor
from latechunk_export.vocabulary import Vocabulary

LONGEST_DEFAULT_WINDOW = 32_768


@dataclass(frozen=True)
class Model:
    architecture: str
    program: Program
    tensors: dict[str, Tensor]
    recipe: Recipe
    tokenizer_json: str
    fp16_safe: bool
    choices: list[str]  # each part of the recipe, and why it was chosen


def read_model(checkpoint: Checkpoint) -> Model:
    declared = checkpoint.declared
    refuse_multi_vector(checkpoint)
    architecture = recognise(checkpoint.config)
    encoder = ARCHITECTURES[architecture].build(checkpoint)
    modules = Modules() if encoder.vendor_recipe else read_modules(checkpoint)
    choices = [f"pooling: mean ({_pooling_reason(checkpoint, encoder, modules)})"]

    dense = [Dense(encoder.projection)] if encoder.projection else modules.dense
    if "head" in declared:
        choices.append(f"head: {declared['head']} (declared{', in place of its own' if dense else ''})")
        checkpoint.weights.skip("contextual_projection.weight")
        dense = [declared_head(Path(declared["head"]), checkpoint)]
    checkpoint.weights.check_all_used()
    head = _head(dense, encoder.network.operations[-1].width)

    networks: dict[Role, Network] = {"document": encoder.network}
    if encoder.query_network:
        networks["query"] = encoder.query_network
    encoders: dict[Role, list[Operation]] = {role: network.operations for role, network in networks.items()}
    tensors = {name: tensor for network in (*networks.values(), head) for name, tensor in network.tensors.items()}

    settings = checkpoint.settings(checkpoint.encoder_folder / "sentence_bert_config.json")
    vocabulary = Vocabulary(checkpoint, lower_case=bool(settings.get("do_lower_case")))
    table = next(op.table for op in encoder.network.operations if isinstance(op, Embed) and op.index == "token")
    vocabulary.check_fits(tensors[table].shape[0])
    recipe = _recipe(checkpoint, encoder, modules, vocabulary, choices)
    program = Program(encoders, Head(head.operations, encoder.native_int8))
    return Model(architecture, program, tensors, recipe, vocabulary.to_json(), encoder.fp16_safe, choices)


def _pooling_reason(checkpoint: Checkpoint, encoder: Encoder, modules: Modules) -> str:
    declared = checkpoint.declared
    if "pooling" in declared:
        check_choice("pooling", declared["pooling"], ["mean"])
        return "declared"
    if modules.pooling == "mean":
        return "modules.json"
    if modules.pooling is None and encoder.mean_pooled:
        return "the model family's"
    if modules.pooling is None and "separator" in declared:
        return "implied by the separator"
    found = f"was trained with {modules.pooling} pooling" if modules.pooling else "declares no pooling"
    raise LatechunkError(
        f"{checkpoint.name} {found}, and chunk vectors are token means: give --pooling mean to use it all the same"
    )


def _head(layers: list[Dense], hidden_size: int) -> Network:
    network = Network()
    x = States(network, -1, hidden_size)  # the span means
    for layer in layers:
        x = x.project(layer.weight, layer.bias)
        if layer.activation:
            x = x.activation(layer.activation)
    return network


def _recipe(
    checkpoint: Checkpoint, encoder: Encoder, modules: Modules, vocabulary: Vocabulary, choices: list[str]
) -> Recipe:
    declared = checkpoint.declared
    window, reason = _window(checkpoint, encoder)
    choices.append(f"window: {window} tokens ({reason})")

    prefixes = {role: (declared.get(f"{role}_prefix"), "declared") for role in ("query", "document")}
    if any(prefix is None for prefix, _ in prefixes.values()):
        found, reason = _undeclared_prefixes(checkpoint, encoder, window)
        for role, prefix in zip(prefixes, found, strict=True):
            if prefixes[role][0] is None:
                prefixes[role] = (prefix, reason)
    choices += [f"{role} prefix: {prefix!r} ({reason})" for role, (prefix, reason) in prefixes.items()]
    query, document = (prefix or "" for prefix, _ in prefixes.values())

    separator = declared.get("separator", encoder.separator)
    if separator is not None:
        choices.append(f"separator: {separator!r} ({'declared' if 'separator' in declared else 'the model family'})")
    opening, closing = ([], []) if encoder.vendor_recipe else vocabulary.frame()
    return Recipe(
        query=vocabulary.prompt(query),
        document=Prompt(document) if encoder.vendor_recipe else vocabulary.prompt(document),
        separator=None if separator is None else vocabulary.separator(separator),
        opening=opening,
        closing=closing,
        pool_prompt=modules.pool_prompt,
        window=window,
        position_limit=encoder.position_limit,
    )


def _window(checkpoint: Checkpoint, encoder: Encoder) -> tuple[int, str]:
    limit = min(encoder.position_limit, LONGEST_DEFAULT_WINDOW)
    # sentence-transformers keeps the trained length in its own file or, from version 6, the tokenizer's.
    places = [("sentence_bert_config.json", "max_seq_length"), ("tokenizer_config.json", "model_max_length")]
    for file, key in places if checkpoint.modules and not encoder.vendor_recipe else []:
        settings = checkpoint.settings(checkpoint.encoder_folder / file)
        if settings.get(key) is not None and (length := settings.need(float, key)) <= limit:
            return int(length), key
    return limit, "the position limit" if limit == encoder.position_limit else "the longest default"


def _undeclared_prefixes(checkpoint: Checkpoint, encoder: Encoder, window: int) -> tuple[tuple[str, str], str]:
    if encoder.prefixes:
        return encoder.prefixes, "config.json"
    settings = checkpoint.settings(checkpoint.folder / "config_sentence_transformers.json")
    prompts = settings.section("prompts")
    default = prompts.get(settings.get("default_prompt_name", ""), "")
    query, document = (
        next(filter(None, map(prompts.get, names)), default)
        for names in (("query", "search_query"), ("document", "passage", "corpus", "search_document"))
    )
    if query or document:
        return (str(query), str(document)), "config_sentence_transformers.json"
    return known_prefixes(checkpoint, window)
