// inferno's script cuts the labels anew on each zoom and resize. This puts a short form in a cut one's place.
{
  const inferno = /** @type {{update_text_for_elements: (frames: Element[]) => void}} */ (
    /** @type {unknown} */ (window)
  );
  const cut = inferno.update_text_for_elements;
  inferno.update_text_for_elements = (frames) => {
    cut(frames);
    for (const frame of frames) {
      const label = frame.querySelector("text");
      const forms = label?.dataset.short?.split(";");
      if (!forms || !label?.textContent?.endsWith("..")) continue;
      const room = label.textContent.length;
      label.textContent = forms.find((form) => form.length <= room) ?? `${forms.at(-1)?.slice(0, room - 1)}…`;
    }
  };
}
