"""A tiny config for every architecture and layout, with the declarations that it needs."""

from pathlib import Path

GOLDEN = Path(__file__).parent / "golden"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

_SIZES = {
    "vocab_size": 512, "hidden_size": 48, "num_attention_heads": 3, "num_hidden_layers": 2,
    "intermediate_size": 80, "max_position_embeddings": 514, "type_vocab_size": 2, "layer_norm_eps": 1e-5,
}  # fmt: skip
_JINA_V2 = _SIZES | {"model_type": "bert", "position_embedding_type": "alibi", "emb_pooler": "mean"}
_QWEN = _SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "rms_norm_eps": 1e-6}
_MEAN = {"pooling": "mean"}

TINY = {
    "bert": (_SIZES | {"model_type": "bert"}, _MEAN | {"query_prefix": "query: ", "document_prefix": "passage: "}),
    "xlm-roberta": (_SIZES | {"model_type": "xlm-roberta", "pad_token_id": 1, "hidden_act": "gelu_new"}, _MEAN),
    "mpnet": (_SIZES | {"model_type": "mpnet"}, _MEAN),
    "modernbert": (
        _SIZES
        | {
            "model_type": "modernbert",
            "num_hidden_layers": 4,
            "local_attention": 32,
            "pad_token_id": 1,
            "norm_bias": True,
            "mlp_bias": True,
            "attention_bias": True,
        },
        _MEAN | {"query_prefix": "search_query: ", "document_prefix": "search_document: "},
    ),
    "nomic_bert": (
        {
            "model_type": "nomic_bert",
            "vocab_size": 512,
            "n_embd": 48,
            "n_head": 3,
            "n_layer": 2,
            "n_inner": 80,
            "rotary_emb_base": 500,
            "layer_norm_epsilon": 1e-5,
            "activation_function": "swiglu",
            "max_trained_positions": 512,
        },
        _MEAN,
    ),
    "jina_v2": (_JINA_V2, {}),
    "jina_v2_code": (_JINA_V2 | {"_name_or_path": "jinaai/jina-bert-v2-qk-post-norm"}, {}),
    "jina_v3": (
        _SIZES
        | {
            "position_embedding_type": "rotary",
            "rotary_emb_base": 5000.0,
            "lora_rank": 4,
            "lora_alpha": 1,
            "lora_adaptations": ["retrieval.query", "retrieval.passage", "separation"],
            "task_instructions": {"retrieval.query": "Query: ", "retrieval.passage": "Passage: "},
        },
        {},
    ),
    "qwen3": (_QWEN | {"model_type": "qwen3", "is_causal": False}, {"separator": "<|endoftext|>"}),
    "qwen3_5": (
        {
            "model_type": "pplx_contextual_qwen3_5",
            "embedding_dim": 24,
            "query_prefix": "[Q] ",
            "document_prefix": "[D] ",
            "boundary_marker": "<|chunk_sep|>",
            "text_config": _QWEN
            | {
                "is_causal": False,
                "num_hidden_layers": 3,
                "layer_types": ["linear_attention", "full_attention", "linear_attention"],
                "linear_num_key_heads": 2,
                "linear_num_value_heads": 4,
                "linear_key_head_dim": 16,
                "linear_value_head_dim": 32,
                "linear_conv_kernel_dim": 4,
                "rope_parameters": {
                    "rope_type": "default",
                    "rope_theta": 1e7,
                    "partial_rotary_factor": 0.25,
                    "mrope_section": [2, 1, 1],
                },
            },
        },
        {},
    ),
}
