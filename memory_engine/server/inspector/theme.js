// The color scheme. It follows the system until the user selects one, which is kept in localStorage.

const STORAGE_KEY = "theme";
const { style } = document.documentElement;

style.colorScheme = localStorage.getItem(STORAGE_KEY) ?? "";

export function toggleTheme() {
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  localStorage.setItem(STORAGE_KEY, style.colorScheme);
}
