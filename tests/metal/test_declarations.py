"""Holds frameworks/ against Apple's declarations, as the PyObjC project extracts them from the macOS SDK.

The back end compiles against frameworks/ alone, so this covers all that it uses of Metal. PyObjC's wheels are for
macOS, so their metadata is read and never imported. `make test-metal` downloads them.
"""

import ast
import json
import os
import re
import subprocess
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest

FRAMEWORKS = Path(__file__).with_name("frameworks")
WHEELS = Path(os.environ.get("HOTGRAPH_TEST_PYOBJC", Path(__file__).parents[2] / "build" / "pyobjc"))

# PyObjC lists every method of a protocol. Of a class it lists only those that the Objective-C runtime cannot describe
# by itself. These two are in Apple's reference for MTLCompileOptions.
UNLISTED = {"languageVersion", "setLanguageVersion:"}

ENCODINGS = {
    r"void": "v",
    r"BOOL": "Z",
    r"CFTimeInterval": "d",
    r"MTLSize": "{MTLSize=QQQ}",
    r"(const )?void \*": "^v",
    r"void \(\^ ?\)\(.*\)": "@?",
    r"NSError \*.*\*": "^@",
    r"id<\w+>|\w+ \*": "@",
    r"NSU?Integer|unsigned long|MTL\w+": "Q",
}


class Metadata:
    def __init__(self):
        wheels = sorted(WHEELS.glob("pyobjc_framework_metal-*.whl"))
        assert wheels, f"{WHEELS} has no wheel of pyobjc-framework-Metal"
        with zipfile.ZipFile(wheels[-1]) as wheel:
            self.text = wheel.read("Metal/_metadata.py").decode()
        self.enumerators = {name: int(value) for name, value in re.findall(r"\$(\w+)@(-?\d+)(?=\$)", self.text)}
        self.methods = defaultdict(list)
        for node in ast.walk(ast.parse(self.text)):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "r":
                owner, selector, details = node.args
                self.methods[owner.value.decode(), selector.value.decode()].append(details)

    def signatures(self, owner, selector):
        """For each method of that name, the types of its result and its arguments.

        Signs are left out: protocols that share a selector have one entry, and they differ over that of `status`.
        """
        for details in map(ast.literal_eval, self.methods[owner, selector]):
            arguments = [argument for _, argument in sorted(details.get("arguments", {}).items())]
            parts = [details.get("retval", {"type": b"v"}), *arguments]
            yield [part["type"].decode().replace("q", "Q") for part in parts]


def encoding(declared):
    name = declared["qualType"].replace("__strong", "").strip()
    return next(code for pattern, code in ENCODINGS.items() if re.fullmatch(pattern, name))


def members(declaration, kind):
    return [member for member in declaration.get("inner", []) if member["kind"] == kind]


def declared_in(header):
    language = ["-x", "objective-c++", "-fobjc-runtime=macosx-13", "-fobjc-arc", "-fblocks"]
    options = [*language, f"-I{FRAMEWORKS}", "-fsyntax-only"]
    dump = subprocess.check_output(["clang++-19", *options, "-Xclang", "-ast-dump=json", "-"], input=header, text=True)
    unit = json.loads(dump)
    scopes = [unit, *members(unit, "LinkageSpecDecl")]
    return [member for scope in scopes for member in scope["inner"] if member.get("name", "").startswith("MTL")]


def compare(declarations, metadata):
    """For each selector, enumerator and function, whether Apple declares it in the same way."""
    for declaration in declarations:
        if declaration["kind"] == "FunctionDecl" and not declaration.get("inline"):
            yield declaration["name"], f'"{declaration["name"]}": (' in metadata.text
        for enumerator in members(declaration, "EnumConstantDecl"):
            value = int(re.search(r'"value": "(\d+)"', json.dumps(enumerator))[1])
            yield enumerator["name"], metadata.enumerators.get(enumerator["name"]) == value
        owner = "NSObject" if declaration["kind"] == "ObjCProtocolDecl" else declaration["name"]
        for method in members(declaration, "ObjCMethodDecl"):
            types = [method["returnType"], *(parameter["type"] for parameter in members(method, "ParmVarDecl"))]
            yield method["name"], list(map(encoding, types)) in metadata.signatures(owner, method["name"])


@pytest.fixture(scope="module")
def metadata():
    return Metadata()


def test_every_declaration_is_apples(metadata):
    results = list(compare(declared_in("#import <Metal/Metal.h>"), metadata))
    assert {"MTLCopyAllDevices", "MTLGPUFamilyApple7", "commit", "GPUEndTime"} <= dict(results).keys()
    assert {name for name, agrees in results if not agrees} == UNLISTED


def test_a_wrong_declaration_is_found(metadata):
    header = """
        #import <Foundation/Foundation.h>
        enum MTLResourceOptions { MTLResourceStorageModeShared = 0, MTLResourceStorageModePrivate = 16 };
        @protocol MTLCommandBuffer
        - (void)commit;
        - (void)waitUntilComplete;
        - (NSUInteger)GPUEndTime;
        @end"""
    wrong = {name for name, agrees in compare(declared_in(header), metadata) if not agrees}
    assert wrong == {"MTLResourceStorageModePrivate", "waitUntilComplete", "GPUEndTime"}
