// The delta rule's page: one fixed problem, with its nodes numbered straight through.

import { followAddress, isSharedLink, writeAddress } from "./address.js";
import { PRESETS, readProblem } from "./problem.js";
import { Stepper } from "./stepper.js";

const stepper = new Stepper(() => writeAddress(stepper.state, { unshared: stepper.marks }));
document.getElementById("step-through").replaceChildren(stepper.element);
const { problem } = readProblem({ ...PRESETS["The delta rule’s 3-4-2"], digits: "4" });
followAddress((address, marks) => stepper.show(problem, address, marks, true));
if (isSharedLink("step")) stepper.scrollIntoView();
