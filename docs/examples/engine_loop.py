"""An inference engine's loop: one message to the actors for each decoding step, however many sequences it has."""

import trio

import pipeline

# Stands in for the engine: what each sequence will decode.
SEQUENCES: dict[str, list[str | pipeline.Finish]] = {
    "a": ["Easy", ".</think>", "Four", pipeline.Finish("stop", ".")],
    "b": ["Let me", pipeline.Finish("length", " see")],
}


async def main() -> None:
    running = {key: iter(tokens) for key, tokens in SEQUENCES.items()}
    steps: dict[str, list[pipeline.Step]] = {key: [] for key in running}
    async with pipeline.open_pipeline() as pipe, pipe.batch() as batch:
        for key in running:
            batch.add(key, start="reasoning")
        while running:
            await batch.send({key: next(tokens) for key, tokens in running.items()})
            for key, result in (await batch.receive()).items():
                if isinstance(result, Exception):  # this sequence alone has failed
                    print(key, "failed:", result)
                    batch.drop(key)
                    del running[key]
                    continue
                steps[key].append(result)
                if result.finish_reason:
                    message = pipeline.collect(steps.pop(key))
                    print(key, repr(message.reasoning), repr(message.content), message.finish_reason)
                    del running[key]


if __name__ == "__main__":
    trio.run(main)
