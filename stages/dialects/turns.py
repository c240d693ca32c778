"""The ways of marking turns that several families share. The signs in each family's file tell those apart."""

from stages.dialects.declaration import Turns

CHATML = Turns(
    system="<|im_start|>system\n",
    user="<|im_start|>user\n",
    assistant="<|im_start|>assistant",
    end="<|im_end|> <|im_start|>",
    headings=(
        "# Tools",
        "You are a function calling AI model",
        "List of tools:",
        "<tools>",
        "<functions>",
        "<|function_list|>",
        "<global_setting>",
    ),
)

LLAMA_HEADERS = Turns(
    system=("<|start_header_id|>system<|end_header_id|>\n", "<|header_start|>system<|header_end|>\n"),
    user=("<|start_header_id|>user<|end_header_id|>\n", "<|header_start|>user<|header_end|>\n"),
    assistant=("<|start_header_id|>assistant<|end_header_id|>", "<|header_start|>assistant<|header_end|>"),
    end=("<|eot_id|> <|start_header_id|>", "<|eot|> <|header_start|>"),
    headings=(
        "Environment: ipython",
        "Cutting Knowledge Date",
        "You are capable of executing",
        "In addition to plain text responses",
        "You are an expert in composing functions",
        "Here is a list of functions",
        "<tools>",
    ),
)

ROLE_TOKENS = Turns(
    system="<|system|>",
    user="<|user|>",
    assistant="<|assistant|>",
    end="<|end|> <|user|>",
    headings=("In addition to plain text responses", "You are a thoughtful and systematic", "<|tool|>"),
)

START_TOKENS = Turns(
    system=("<|start|>system<|message|>", "<|start|>developer<|message|>"),
    user="<|start|>user<|message|>",
    assistant="<|start|>assistant",
    end=("<|end|> <|start|>developer", "<|end|> <|start|>user", "<|eot|> <|start|>user"),
    headings=("You are ChatGPT", "# Valid channels:", "# Valid recipients:"),
)

MINIMAX_ROLES = Turns(
    system="]~b]system",
    user="]~b]user",
    assistant="]~b]ai",
    end="[e~[ ]~b]",
    headings=("# Tools", "<thinking_instructions>"),
)
