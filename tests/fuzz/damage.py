"""Ways to damage text that know nothing of its grammar."""

ODD = "\0\t\r\n\f\x1b\x7f\x85\xa0é٣²\u2028\ufeff漢😀\\\"'#%@{}[]()<>|,:=?.-"


def spliced(text, chance):
    at, other = (chance.randrange(len(text) + 1) for _ in range(2))
    near = at + chance.randint(1, 30)
    match chance.randrange(6):
        case 0:
            return text[:at]
        case 1:
            return text[:at] + text[near:]
        case 2:
            return text[:at] + chance.choice(ODD) + text[at + chance.randrange(2) :]
        case 3:
            return text[:at] + text[other : other + chance.randint(1, 80)] + text[at:]
        case 4:  # deep nesting, long tokens and long lists
            piece = text[at : at + chance.randint(1, 6)]
            return text[:at] + piece * chance.choice([3, 70, 1200, 20_000]) + text[at:]
    lines = text.split("\n")
    lines.insert(chance.randrange(len(lines)), lines.pop(chance.randrange(len(lines))))
    return "\n".join(lines)
