"""Programs on instructor, LangChain and pydantic-ai, in which only the base URL is changed.

`benchmarks.proxy` runs this in an environment of their own. Each line of input names a client and gives a
text, and each line of output is the parsed label.
"""

import os
import sys
from typing import Literal

from pydantic import BaseModel

CLIENTS = ("instructor", "instructor_anthropic", "langchain", "langchain_anthropic", "pydantic_ai")


class Ticket(BaseModel):
    label: Literal["billing", "bug"]


def main(address: str) -> None:
    os.environ |= {"OPENAI_API_KEY": "none", "OPENAI_BASE_URL": f"{address}/v1", "NO_PROXY": "127.0.0.1"}
    os.environ |= {"ANTHROPIC_API_KEY": "none", "ANTHROPIC_BASE_URL": address, "no_proxy": "127.0.0.1"}
    os.environ |= {"LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"}
    import anthropic
    import instructor
    import openai
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI
    from pydantic_ai import Agent

    gpt, claude = "gpt-4.1-mini", "claude-haiku-4-5"

    def instructed(client, model, **options):
        return lambda text: client.create(
            model=model, response_model=Ticket, messages=[{"role": "user", "content": text}], **options
        )

    agent = Agent(f"openai:{gpt}", output_type=Ticket)
    calls = {
        "instructor": instructed(instructor.from_openai(openai.OpenAI()), gpt),
        "instructor_anthropic": instructed(
            instructor.from_anthropic(anthropic.Anthropic()), claude, max_tokens=500
        ),
        "langchain": ChatOpenAI(model=gpt).with_structured_output(Ticket).invoke,
        "langchain_anthropic": ChatAnthropic(model=claude, base_url=address)
        .with_structured_output(Ticket)
        .invoke,
        "pydantic_ai": lambda text: agent.run_sync(text).output,
    }
    for line in sys.stdin:
        name, text = line.strip().split(" ", 1)
        print(calls[name](text).label, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
