import pytest

from envbuild.base.errors import UsageError
from envbuild.compat import find_gpu

OTHERS = {
    "AMD": ["MI300X", "mi-250", "AMD Instinct MI210", "RX 7900 XTX", "Radeon VII", "gfx942", "W7900"],
    "Intel": ["Arc A770", "B580", "Gaudi2", "Intel(R) Data Center GPU Max 1550", "Flex 170", "xpu"],
}


@pytest.mark.parametrize(("maker", "card"), [(maker, card) for maker in OTHERS for card in OTHERS[maker]])
def test_other_makers_are_out_of_scope(maker, card):
    with pytest.raises(UsageError, match=f"is an {maker} GPU.*out of scope") as error:
        find_gpu(card)
    assert "Did you mean" not in error.value.fix


@pytest.mark.parametrize("card", ["A1000x", "B310x", "RTX 3091", "MIG", "GB201"])
def test_a_slip_in_an_nvidia_name_is_not_taken_for_one(card):
    with pytest.raises(UsageError, match="Unknown GPU"):
        find_gpu(card)
