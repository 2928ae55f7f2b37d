"""Steps of browser tests that use only the keyboard."""

import re

MAX_TAB_COUNT = 150


def tab_to(control):
    """Press Tab until the locator `control` has the focus. The skip link shortens the way."""
    page, element = control.page, control.element_handle()
    page.wait_for_load_state()
    find_next_key = """element => {
        const active = document.activeElement;
        if (active === element) return null;
        return active.matches("a.skip") && element.closest("main") ? "Enter" : "Tab";
    }"""
    for _ in range(MAX_TAB_COUNT):
        if not (key := element.evaluate(find_next_key)):
            return
        page.keyboard.press(key)
    raise AssertionError(f"{MAX_TAB_COUNT} presses of Tab did not reach {control}.")


def find_control(page, text):
    """Return a locator of the first visible link or button in `main` whose text is `text`."""
    pattern = re.compile(rf"^\s*{re.escape(text)}\s*$")
    return page.locator("main :is(a, button)").filter(has_text=pattern, visible=True).first


def tab_to_and_press(control, key="Enter"):
    """Wait until the locator `control` is visible, Tab to it, and press `key`."""
    control.wait_for()
    tab_to(control)
    control.page.keyboard.press(key)


def activate_by_keyboard(control):
    """Tab to the locator `control`, press Enter, and wait for the next page."""
    tab_to(control)
    with control.page.expect_navigation():
        control.page.keyboard.press("Enter")


def press_control(page, name, role="button"):
    activate_by_keyboard(page.get_by_role(role, name=name, exact=True))


def type_into(page, label, text):
    tab_to(page.get_by_label(label).last)
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(text)


def sign_in_by_keyboard(page, name, password):
    page.context.clear_cookies()
    page.goto("/admin/")
    type_into(page, "Username", name)
    type_into(page, "Password", password)
    press_control(page, "Sign in")
