"""`SecretMasker` finds a secret that a response echoes in Base64."""

import base64

import pytest

from reconciliation.specs.masking import MASK, SecretMasker

SECRET = "sk_test_~~~???>>>51Hq"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("prefix", ["", "u:", "id:", "user"])
def test_secret_is_masked_in_base64_at_each_alignment(encode, prefix):
    masker = SecretMasker()
    masker.add(SECRET, "${KEY}")
    unrelated = encode(f"{prefix}another value of that length".encode()).decode()

    before, after = masker.mask(encode(f"{prefix}{SECRET}!".encode()).decode()).split(MASK)

    assert len(before) <= len(encode(prefix.encode()))
    assert len(after.rstrip("=")) <= 3
    assert masker.mask(unrelated) == unrelated
