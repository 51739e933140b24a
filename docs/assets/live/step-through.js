// The delta rule's page: one fixed problem, with its nodes numbered straight through.

import { readAddress, writeAddress } from "./page.js";
import { PRESETS, readProblem } from "./problem.js";
import { Stepper } from "./stepper.js";

const stepper = new Stepper(() => writeAddress(stepper.state));
document.getElementById("step-through").replaceChildren(stepper.element);
const { problem } = readProblem({ ...PRESETS["The delta rule’s 3-4-2"], digits: "4" });
stepper.show(problem, readAddress(), true);
