import json
import subprocess


def prompt(text, prompt_id="sort"):
    return {"id": prompt_id, "variables": {"mail": {"type": "string"}}, "template": text}


def write_prompt(root, text, name="prompts/sort.yaml"):
    path = root / "promptops" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(prompt(text)))
    return path


class Repository:
    def __init__(self, root, *options):
        self.root = root
        root.mkdir(exist_ok=True)
        self.git("init", "-q", "-b", "main", *options)

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.root, text=True).strip()

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "Change the prompt")
        return self.git("rev-parse", "HEAD")

    def release(self, tag):
        """The prompt's text is the tag's name."""
        write_prompt(self.root, tag)
        commit = self.commit()
        self.git("tag", "-am", tag, tag)
        return commit
