// Keyboard shortcuts of the explorer. Every page also works without this script.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (event.target.matches("input:not([type=radio]), select")) return;
  const form = document.querySelector(".labelling");
  const radioGroup = [...(form?.querySelectorAll("[data-key]") ?? [])].find(
    (aspect) => aspect.dataset.key === event.key.toLowerCase(),
  );
  if (radioGroup) {
    const radios = [...radioGroup.querySelectorAll("input")];
    const checkedIndex = radios.findIndex((radio) => radio.checked);
    const nextRadio = radios[(checkedIndex + 1) % radios.length];
    nextRadio.checked = true;
    nextRadio.focus();
  } else if (form && event.key === "Enter" && !event.target.matches("a, button")) {
    form.requestSubmit();
  } else if (event.key === "/") {
    document.querySelector("[type=search]")?.focus();
  } else {
    return;
  }
  event.preventDefault();
});
