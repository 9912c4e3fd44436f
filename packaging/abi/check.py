"""Compares libvramlet's ABI with the recorded one, or records it.

It exits with 1 for a break, and with 2 if it cannot tell.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ElementTree
from pathlib import Path
from xml.etree.ElementTree import Element

HERE = Path(__file__).resolve().parent
ABIDW_OPTIONS = (
    "--no-architecture",  # x86-64 and aarch64 lay these types out alike
    "--no-corpus-path",
    "--no-comp-dir-path",
    "--no-show-locs",
    "--no-parameter-names",
    "--no-elf-needed",
    "--drop-undefined-syms",
    "--type-id-style",
    "hash",
)
ABIDIFF_ERROR_BITS = 3
# These may grow although they have no struct_size, because only the library allocates them.
LIBRARY_OWNED = {"vrl_reservation", "vrl_shortfall", "vrl_wait_progress"}
# Macros with no number, or with one that is meant to change.
UNRECORDED = {"VRL_API", "VRL_NODISCARD", "VRL_VERSION"}


class CheckError(Exception):
    pass


def output_of(*command: str | Path, source: str | None = None) -> str:
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    if result.returncode != 0:
        raise CheckError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout


def read_headers(include: Path) -> str:
    text = "".join(path.read_text() for path in sorted(include.glob("vramlet/*.h")))
    if not text:
        raise CheckError(f"{include}/vramlet has no headers")
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def read_constants(include: Path) -> dict[str, str]:
    """Flags and limits are compiled into programs, but no function's type leads abidw to them."""
    names = sorted(set(re.findall(r"\bVRL_[A-Z0-9_]+", read_headers(include))) - UNRECORDED)
    lines = "".join(f'printf("{name} %lld\\n", (long long)({name}));\n' for name in names)
    source = f"#include <stdio.h>\n#include <vramlet/vramlet.h>\nint main(void) {{\n{lines}}}\n"
    with tempfile.TemporaryDirectory() as folder:
        output_of("cc", f"-I{include}", "-xc", "-", "-o", f"{folder}/print", source=source)
        return parse_constants(output_of(f"{folder}/print"))


def parse_constants(text: str) -> dict[str, str]:
    return dict(line.split() for line in text.splitlines())


def make_opaque(struct: Element) -> None:
    kept = {key: struct.attrib[key] for key in ("name", "is-struct", "visibility", "id")}
    struct.clear()
    struct.attrib = kept | {"is-declaration-only": "yes"}


def types_reached(corpus: Element, functions: list[Element]) -> list[Element]:
    types = {each.attrib["id"]: each for each in corpus.findall("abi-instr/*[@id]")}
    reached: dict[str, Element] = {}
    pending = list(functions)
    while pending:
        for part in pending.pop().iter():
            name = part.get("type-id")
            if name in types and name not in reached:
                reached[name] = types[name]
                pending.append(types[name])
    return sorted(
        reached.values(), key=lambda each: (each.tag, each.get("name", ""), each.get("id"))
    )


def read_abi(library: Path, include: Path) -> Element:
    """Only what the public headers show. abidw's own --headers-dir goes by a file's last name, and
    so takes src/heap/heap.h for the public heap.h."""
    corpus = ElementTree.fromstring(output_of("abidw", *ABIDW_OPTIONS, library))
    public = set(re.findall(r"struct (\w+) \{", read_headers(include)))
    for struct in corpus.findall("abi-instr/class-decl"):
        if struct.get("name") not in public:
            make_opaque(struct)

    exported = corpus.findall("abi-instr/function-decl[@elf-symbol-id]")
    functions = {each.attrib["name"]: each for each in exported}
    symbols = {each.attrib["name"] for each in corpus.findall("elf-function-symbols/*")}
    if not symbols or symbols - functions.keys():
        raise CheckError(f"{library} lacks debug information, so its types cannot be compared")

    # One unit, so that the record names no source file.
    unit = Element("abi-instr", {"address-size": "64", "path": "vramlet.h", "language": "LANG_C11"})
    unit.extend(types_reached(corpus, list(functions.values())))
    unit.extend(functions[name] for name in sorted(functions))
    corpus[:] = [*(each for each in corpus if each.tag != "abi-instr"), unit]
    return corpus


def write_abi(corpus: Element, path: Path) -> None:
    ElementTree.indent(corpus)
    path.write_text(ElementTree.tostring(corpus, encoding="unicode") + "\n")


def field_names(struct: Element) -> list[str]:
    return [field.attrib["name"] for field in struct.findall("data-member/var-decl")]


def drop_appended_fields(corpus: Element, recorded: Element) -> None:
    """abidiff's own suppression for such fields would also hide other changes to the struct."""
    earlier = {each.get("name"): each for each in recorded.findall(".//class-decl[data-member]")}
    for struct in corpus.findall(".//class-decl[data-member]"):
        old = earlier.get(struct.get("name"))
        if old is None:
            continue
        names, old_names = field_names(struct), field_names(old)
        may_grow = old_names[0] == "struct_size" or struct.get("name") in LIBRARY_OWNED
        if may_grow and len(names) > len(old_names) and names[: len(old_names)] == old_names:
            del struct[len(old_names) :]
            struct.set("size-in-bits", old.attrib["size-in-bits"])


def find_breaks(library: Path, include: Path, record: Path) -> list[str]:
    corpus, constants = read_abi(library, include), read_constants(include)
    breaks = [
        f"{name} was {value}, and is now {constants.get(name, 'gone')}"
        for name, value in parse_constants((record / "constants.txt").read_text()).items()
        if constants.get(name) != value
    ]
    drop_appended_fields(corpus, ElementTree.parse(record / "libvramlet.abi").getroot())
    with tempfile.TemporaryDirectory() as folder:
        write_abi(corpus, present := Path(folder, "present.abi"))
        options = ("--no-added-syms", "--no-default-suppression")
        command = ("abidiff", *options, str(record / "libvramlet.abi"), str(present))
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode < 0 or result.returncode & ABIDIFF_ERROR_BITS:
        raise CheckError(f"abidiff failed: {result.stderr.strip()}")
    return [*breaks, result.stdout] if result.returncode else breaks


def write_record(library: Path, include: Path, record: Path) -> None:
    write_abi(read_abi(library, include), record / "libvramlet.abi")
    lines = (f"{name} {value}\n" for name, value in read_constants(include).items())
    (record / "constants.txt").write_text("".join(lines))


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-abi", description=__doc__)
    parser.add_argument("--library", type=Path, default=HERE.parents[1] / "build/libvramlet.so")
    parser.add_argument("--include", type=Path, default=HERE.parents[1] / "include")
    parser.add_argument("--record", action="store_true", help="also record what has been added")
    chosen = parser.parse_args()
    try:
        if not chosen.library.exists():
            raise CheckError(f"{chosen.library} is missing; run make first")
        is_first = chosen.record and not (HERE / "libvramlet.abi").exists()
        if not is_first and (breaks := find_breaks(chosen.library, chosen.include, HERE)):
            print("Programs built for the recorded ABI would break:", *breaks, sep="\n")
            return 1
        if chosen.record:
            write_record(chosen.library, chosen.include, HERE)
    except (CheckError, OSError) as error:
        print(f"check-abi: {error}", file=sys.stderr)
        return 2
    print("The ABI is recorded." if chosen.record else "The ABI keeps all that is recorded.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
