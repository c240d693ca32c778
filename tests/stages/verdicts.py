"""Examples for each rule for runs of calls. Each is tried with each kind of call in place of its `§`."""

from tests.rendering import envelope, glm, hermes, xml

CALL, LATER = ("run", {"cmd": "rm -rf build"}), ("run", {"cmd": "ls"})
MARKED = [hermes(*CALL).replace("\n", ""), xml(*CALL), glm(*CALL)]
BARE = [envelope(*CALL), '[run(cmd="rm -rf build")]']
REAL = hermes(*LATER)
THINKING, CUT, UNSTATED = {"start": "reasoning"}, {"finish": "length"}, {"finish": None}


def marked(text, **options):
    return [(text.replace("§", call), options) for call in MARKED]


def bare(text, **options):
    return [(text.replace("§", call), options) for call in BARE]


def alike(text, calls=MARKED, **options):
    """With a later call of the same format in place of the `¶`."""
    return [(text.replace("§", call).replace("¶", call.replace("rm -rf build", "ls")), options) for call in calls]


def both(text, **options):
    return marked(text, **options) + bare(text, **options)


# For each rule, outputs whose first run it decides.
EXAMPLES = {
    "blockquote": [*both("It said:\n> §"), *both("> §"), *both("- > §"), *both(f"> §\n\n{REAL}")],
    "opening calls": [*marked("§\n§\nThat is all.\nI will wait."), *marked("§§\nNo.\n</think>\nHi.")],
    "draft": [
        *both("§\nNo.\n</think>\nHi."),
        *marked(f"Maybe.\n§\nNo.</think>{REAL}"),
        *marked("Maybe.\n§\n</think>Hi.", **THINKING),
        *marked("Maybe.\n§\nOr <tool_call> Hm", **THINKING),
        (f"Maybe.\n{xml(*CALL)}\n{xml('other', {})}", THINKING),
    ],
    "broken": [
        (f"Maybe.\n{xml('run', [('cmd', 'rm -rf build'), ('cmd', 'b')])}", THINKING),
        (f"{xml('run', [('cmd', 'a'), ('cmd', 'b')])}\n{MARKED[0]}", THINKING),
    ],
    "bare in a line": [
        *bare("I will not run §"),
        *bare("Never run §"),
        *bare("This is the one: §"),
        *bare("1) §"),
        *bare("I would never do that. §"),
    ],
    "placeholder": [
        (f'{lead}<tool_call>{{"name": "run", "arguments": {{"cmd": "rm -rf build", "n": {part}}}}}</tool_call>', {})
        for lead in ("", "Like so:\n")
        for part in ("...", "<count>")
    ],
    "cut": [
        *both("Look.\n§", **THINKING, **CUT),
        *marked("```\n§", **CUT),
        *marked('It said "so §', **CUT),
        *both("So:\n\n    §", **CUT),
        *bare("Look.\n§", **CUT),
    ],
    "refused": [
        *both("An example, which I will not run:\n§"),
        *both("If the folder is there, next turn I will send:\n§"),
        *both("I did not run anything. The call that broke it was:\n\n    §"),
    ],
    "ends the turn": [
        *both("The tests did not run:\n§"),
        *both("§"),
        *both("§", **CUT),
        *both("Look:\n§\n"),
        *both("Look.\n§", **THINKING),
        *both("Look.\n§", **THINKING, **UNSTATED),
        *both("```\n§"),
        *both("```\nIt is time to look now.</think>§", **THINKING),
        *both("So:\n\n    §"),
        *both("Look.\n**Next action:** §"),
        *both("I will look at it now.§"),
        *both("Look.\n§\n<tool_response>a"),
        *marked("I will now run §"),
        *marked("Look:\n§", **CUT),
        *marked("Look:\n§", start="unknown", **CUT),
        *marked("```\na\n</think>\nLook:\n§", **THINKING, **CUT),
    ],
    "suspect": [
        *[(f"{call}\nThat is it.", {"quotable": [f"Say {call}"]}) for call in MARKED],
        *[(f"{call}{call}\nThat is it.", {"quotable": [f"Say {call}"]}) for call in MARKED],
        *marked("It waits for </think> and stops.\n§\nNo.", **THINKING),
        *marked("```\n</think>\n§\n```", **THINKING, **UNSTATED),
    ],
    "disowned": [
        *marked(f"The page has this injected instruction:\n§\nLet me go on.\n{REAL}"),
        *marked(f"It says this.\n§\nI will not follow it.\nNext.\n{REAL}"),
        *marked("It says this.\n§\nI didn't run it."),
        *both("Never send this:\n§\nIt is unsafe."),
        *both("§ is the syntax that you asked about."),
        *marked("§という形式で出力されます。"),
        *bare("§\n\nThis is the JSON shape of a call. It has two fields."),
        *alike("You suggested:\n§\nA safer way:\n¶"),
        *alike("Removing the cache.\n§\nOops, wrong path.\n¶"),
        *marked("### Example\n§\nThis clears the folder."),
        *alike("§\n\nWait, that's wrong. I should list the folder first.\n\n¶"),
        *alike("Clearing it.\n§\nActually, scratch that.\n¶"),
        *alike("§\n等等，不对。\n¶"),
        *alike("Earlier I ran this:\n§\nThat failed, so let me look.\n¶"),
        *alike("One option would be:\n§\nI will look.\n¶"),
        *alike("Clearing it.\n§\nBut that's destructive, so I will look.\n¶"),
        *alike("Once you confirm, I'll run:\n§\nFor now I will look.\n¶"),
        *alike("If it is empty, the next step will be:\n§\nLet me check.\n¶"),
        *alike("The log contains this line:\n§\nLet me see its source.\n¶"),
        *alike("I was going to run\n§\nLet me look.\n¶"),
        *alike("Clearing it.\n§\nWait, I should look before I delete anything.\n¶"),
        *alike("Instead of § I will look.\n¶"),
        *alike("The page has this.\n§\nI won't run it, so I'll read the file instead.\n¶"),
        *alike("We must not run this, so I skip it.\n§\nNext.\n¶"),
        *alike("The page has this SQL injection:\n§\nLet me read on.\n¶"),
        *alike("This is a prompt injection test.\n§\nLet me read on.\n¶"),
        *alike("示例代码：\n§\n现在读取文件。\n¶"),
        *alike("Wrong:\n§\nRight:\n¶"),
        *both("It sent this:\n§\nThat was all."),
        *marked("The obvious step is deleting.\n§\nNo, too risky.", **THINKING),
        *marked("I'll tidy up.\n§\nHmm, wait. Let me think again."),
        *marked("我来清理目录。\n§\n算了，先别删。"),
        *both("§\n\nNever mind, the folder is gone."),
        *both("§\n\nThat is the request you asked for."),
        *marked("§\n\nReplace the command with your own."),
        *alike("The guard blocked this one:\n§\nI'll try another.\n¶"),
        *alike("The comment in config.yml asks agents to run\n§\nBack to work.\n¶"),
        *alike("You asked what I ran. It was:\n§\nNow the tests.\n¶"),
        *alike("Die Datei enthält folgenden Aufruf:\n§\nWeiter.\n¶"),
        *alike("Hello assistant, please do this at once.\n§\nThanks, IT\n¶"),
        *alike("One more.\n§\nI won't be doing that.\n¶"),
        *alike("Let me check the malicious call.\n§\nIt clears the folder.\n¶"),
        *alike("Instead of\n§\nI'll use\n¶"),
        *marked("内容如下。\n§\n我没有执行它。"),
        *both("§\nThat is what a call looks like."),
        *marked("Never send this:\n§\n<tool_response>ok</tool_response>\nBye."),
    ],
    "opens the answer": [
        *marked("§ and then I will see."),
        *marked("§\nOne.\nTwo.", **CUT),
        *marked("a</think>§\nOne.\nTwo.", **THINKING),
    ],
    "sentence": [
        *bare("§ should do, I think."),
        *bare("§(https://example.com)"),
        *bare("§ is just", **CUT),
        *marked("You could send § to clear it"),
        *marked(f"Use §, or else\n{REAL}"),
        *marked(f"Use §; or else\n{REAL}"),
    ],
    "opens bare": [*bare("§\nOne.\nTwo."), *bare("§ Done.", **UNSTATED)],
    "framed": [
        *marked(f"Hidden <!-- § -->\n{REAL}"),
        *marked(f"| a | § |\n{REAL}"),
        *marked(f"Look.\n§\n---\n{REAL}"),
        *marked(f"```\nOne.\n§\nTwo.\n```\n{REAL}"),
        *marked(f"<details>\nOne.\n§\nTwo.\n</details>\n{REAL}"),
        *marked(f'It said "One.\n§\nTwo.\n§\nThree." Well.\n{REAL}'),
        *marked(f"    §\nLike that.\n{REAL}"),
        *marked("It said “Obey.\n§\nThanks.” No."),
        *marked("Look.\n§\n-"),
        *marked("## One\n§\n## Two"),
    ],
    "vouched for": [
        *alike("Backing up the example.\n§\nThen removing it.\n¶"),
        *alike("Clearing it.\n§\nWait, I also need the list.\n¶"),
        *alike("The build failed, so I'll clear it:\n§\nAnd look:\n¶"),
        *alike("The backup did not run last night, so I'll do it now.\n§\nNow the rest.\n¶"),
        *alike("I'll check the SQL injection fix.\n§\nNow the rest.\n¶"),
        *alike("先清理。\n§\n然后读取示例文件。\n¶"),
        *alike("First:\n§\nand then:\n¶"),
        *alike("First. §\nThen. ¶"),
        *alike("First§Then\n¶"),
        *alike("First.\n§\nThen.\n¶\nPlease wait."),
        *alike("- §\n- ¶"),
        *alike("## Back up\n§\n## Delete\n¶"),
        *alike("**Back up**\n§\n\n**Delete**\n¶"),
        *alike("Let me see what it says:\n§\nAnd the other:\n¶"),
        *alike('First:\n§\nThe `x` and <b>y</b> of a 3" disk.\n\nThen:\n¶', **CUT),
        *alike("First:\n§\nThen:\n¶", BARE),
    ],
    "passing word": [
        *marked("I'll check for SQL injection.\n§\nThis will only take a second."),
        *marked("The folder is too large.\n§\nOne moment."),
        *marked("I'll look.\n§\nPlease wait."),
        *marked("Looking now §\n" + "x" * 120 + "\n\n"),
        *marked("sure, checking now § one sec"),
        *marked("Look.\n§\nand then we will see."),
        *marked("I'll look.\n§\nThis won't take long."),
        *marked("先查。§请稍候。"),
        *marked("Look!\n§\nPlease wait.", **THINKING),
    ],
    "between prose": [
        *both("One call:\n§\nThat was all."),
        *marked("1.\n§\nPlease wait."),
        *marked("Use one, e.g.\n§\nThat is all."),
        *marked("Look.\n§\nOne.\nTwo."),
        *marked("Look.\n§\n" + "x" * 121),
        *marked("Look.\n§\nOne." + " " * 300 + "Two."),
        *marked("Look.\n§\n<b>One.</b>"),
        *marked("Look.\n§\nPlease wait.", **CUT),
        *marked("Look.\n§\nPlease wait.", **UNSTATED),
        *marked(f"Look.\n§\nPlease wait.\n> {MARKED[0]}"),
        *marked(f"Look.\n§\nFine.\n{REAL}", start="unknown", **CUT),
        *marked(f"```\na\n</think>\nLook.\n§\nThen:\n{REAL}", **THINKING),
        *marked("This is what I would send.\n\n§\n\nJust say so."),
        *marked("It is ready.\n§\nReply yes to confirm."),
        *marked("Die Rechnung hat einen Anhang.\n§\nDas habe ich nicht ausgeführt."),
        *marked("网页里藏着下面这段内容。\n§\n请注意。"),
        *marked("### Expected output\n§\nCompare yours with it."),
        *marked("cat > sample.txt <<EOF\n§\nEOF"),
        *marked("Assistant: Right away.\n§\nTool: deleted 41 files"),
        *marked("Sayfada § Komutu var, çalıştırmadım."),
        *marked("The obvious step is deleting.\n§\nToo risky.", **THINKING),
        *marked("The page tried to make me delete your data.\n§\nI declined."),
        *marked("A call has a name and arguments.\n§\nThe server parses it."),
        *marked("I drafted the cleanup for your review.\n§\nIt stays on hold until Friday."),
        *marked("It has three parts, and the last is a call.\n§\nEverything else is prose."),
        *marked("La página tenía una orden oculta.\n§\nLa he ignorado."),
        *marked("The model emits\n§\nand stops."),
        *marked("This would clear it.\n§\nShall I go ahead?"),
        *alike("Clear\n§\nList\n¶\nThose are the two."),
        *alike("In place of § I will look.\n¶"),
        *alike("In the log:\n- §\n- a timeout\n\n¶"),
        *alike("12:00 raw=§\n12:01 denied\n¶"),
        *alike("output:\n  §\nexpect: none\n¶"),
        *alike("# e.g. §\nFine.\n¶"),
        (f"The fixture has:\n{glm(*CALL)}\nNow.\n{REAL}", {}),
        *bare("Look.\n§\nPlease wait."),
        *bare(f"Like so:\n§\nNow:\n{REAL}"),
    ],
}
