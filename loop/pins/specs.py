"""The files that say which prompt ships: the manifest, a package, and a pointer to a package."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, WrapValidator, model_validator

from loop.evals.inputs.specs import Closed, Name, Open, Prompt, QuickEval

Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
# A union would report each fault of a prompt twice, once as "not a string".
InlinePrompt = Annotated[
    Prompt, WrapValidator(lambda spec, check: spec if isinstance(spec, str) else check(spec))
]


class ConsumedPrompt(Closed):
    id: Name
    pin: Name | None = None
    override: Name | None = None
    model: Name | None = None
    require_verification: bool | None = None


class ConsumptionDefaults(Closed):
    model: Name | None = None
    provider: Name | None = None
    require_verification: bool = False


class ConsumptionManifest(Closed):
    version: Name
    prompts: dict[str, ConsumedPrompt]
    defaults: ConsumptionDefaults = ConsumptionDefaults()


class PublicInterface(Open):
    prompt_id: Name
    variables_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = None
    tool_contract: Any = None


class PromptPackage(Open):
    id: Name
    specs: list[InlinePrompt]
    """Prompts, inline. The protocol also allows names, which nothing resolves."""
    version: Name | None = None
    metadata: dict[str, Any] = Field(default={})
    public_interface: PublicInterface | None = None

    @model_validator(mode="after")
    def _version_has_interface(self) -> Self:
        if self.version and self.public_interface is None:
            raise ValueError("a package with a version needs a public_interface")
        return self


class ProviderArtifact(Open):
    id: Name
    type: Literal["git_ref", "release_asset", "oci_artifact", "npm_wrapper", "pypi_wrapper"]
    reference: Name
    package_digest: Digest
    metadata: dict[str, Any] = Field(default={})


MODELS: dict[str, type[Open]] = {
    "prompt": Prompt,
    "quick_eval": QuickEval,
    "manifest": ConsumptionManifest,
    "package": PromptPackage,
    "artifact": ProviderArtifact,
}
