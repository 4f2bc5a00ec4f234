"""What a person does on the console's pages."""


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def field(page, label):
    return page.get_by_label(label, exact=True)


def add_source(page, name, source):
    click(page, "Add a model")
    page.get_by_label("Or paste").fill(source)
    page.locator("[name=module]").fill(name)
    click(page, "Add")


def choose_file(page, label, name, data):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
    field(page, label).set_input_files(file)
