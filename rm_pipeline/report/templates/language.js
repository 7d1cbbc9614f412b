"use strict";
const root = document.documentElement;
const asked = location.hash.match(/^#(en|zh)$/);
root.lang = asked ? asked[1] : navigator.language.startsWith("zh") ? "zh" : "en";
document.getElementById("language").onclick = (event) => {
  root.lang = root.lang === "zh" ? "en" : "zh";
  event.currentTarget.blur();
};
