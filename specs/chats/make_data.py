"""Write made-up conversations into the current folder: `raw/`, with two exports, and `benchmarks/`."""

import json
from pathlib import Path

QUESTION = "A farmer has 17 sheep and all but 9 of them run away, so how many sheep are left?"


def conversation(number: int) -> dict[str, object]:
    topic, sign = [("sums", "+"), ("products", "*"), ("differences", "-")][number % 3]
    answer = {"+": number + 7, "*": number * 7, "-": number - 7}[sign]
    question = QUESTION.lower() if number == 5 else f"What is {number} {sign} 7?"
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": f"That is {answer}."}]
    return {"id": f"c{number:04}", "user": f"user{number // 5}", "topic": topic, "messages": messages}


def write(path: str, rows: list[dict[str, object]]) -> None:
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def main() -> None:
    write("raw/2024.jsonl", [conversation(number) for number in range(120)])
    # The later export repeats ten conversations, and has another name for a column.
    later = [conversation(number) for number in range(110, 200)]
    write("raw/2025.jsonl", [{key.replace("messages", "turns"): value for key, value in row.items()} for row in later])
    write("benchmarks/riddles.jsonl", [{"question": QUESTION, "answer": "9"}])


if __name__ == "__main__":
    main()
