// The messages between the player and the server, whose side is in messages.py and display_list.py.

interface Box {
  left: number;
  top: number;
  width: number;
  height: number;
}

interface KeyDescription {
  key: string;
  code: string;
}

interface RequiredKey extends KeyDescription {
  name: string;
  label: string;
}

type CheckedKeys = Record<string, [key: string, code: string]>;

interface Consent {
  text: string;
  accept: string;
  decline: string;
  refusal: string;
}

interface Study {
  is_pilot: boolean;
  id_parameter: string;
  texts: Record<string, string>;
  font: string;
  direction: string;
  background_code: number;
  consent: Consent | null;
  keys: RequiredKey[];
  distance_cm: number | null;
}

interface CodeTable {
  background_code: number;
  max_contrast: number;
  codes: number[];
}

interface Setup {
  session_number: number;
  frame_ms: number;
  pixel_scale: number;
  extent_px: [width: number, height: number];
  control_area_height: number;
  code_table: CodeTable;
  dither_seed: number;
  input_names: Record<string, string>;
  batch_count: number;
  elapsed_ms: number;
}

interface EncodedBitmap {
  id: string;
  width: number;
  height: number;
  channel_count: number;
  levels: string;
  contrasts: string;
}

interface Bitmap {
  levels: Uint8Array;
  contrasts: Float32Array;
}

interface Envelope {
  duration_ms: number;
  rise_ms: number;
  fall_ms: number;
}

interface Segment extends Envelope {
  frame_count: number;
  ends_on_response: boolean;
  bitmap: (Box & { id: string }) | null;
}

interface ResponseRules {
  response_inputs: string[];
  confidence_inputs: string[];
  deadline_ms: number | null;
  simultaneous_press_ms: number;
  double_click_ms: number;
  max_event_count: number;
}

interface Controls {
  kind: "buttons" | "scale" | "slider" | "images";
  inputs: string[];
  captions: string[];
  anchors: string[];
  is_clickable: boolean;
  boxes: Box[];
}

interface TrialStep {
  kind: "trial";
  trial_number: number;
  segments: Segment[];
  bitmaps: EncodedBitmap[];
  rt_start_index: number;
  is_ended_by_response: boolean;
  blank_ms: number;
  blank_after_text_ms: number;
  rules: ResponseRules;
  response_prompt: string;
  confidence_prompt: string;
  response_controls: Controls | null;
  confidence_controls: Controls | null;
}

interface QuestionStep {
  kind: "question";
  name: string;
  text: string;
  type: "text" | "integer" | "number" | "choice";
  choices: string[];
  hint: string;
  max_length: number;
  error: string;
}

interface TextPage {
  text: string;
  proceed_key: KeyDescription;
}

interface Completion {
  code: string;
  redirect: string;
  next_session: string;
}

interface StepAnswer {
  feedback: { text: string; duration_ms: number } | null;
  screen: TextPage | null;
  step: TrialStep | QuestionStep | (TextPage & { kind: "debriefing" }) | { kind: "end"; text: string };
  completion: Completion | null;
}

interface RawInput {
  source: string;
  time_ms: number;
}

interface SegmentFrames {
  index: number;
  onset_ms: number;
  offset_ms: number;
  intervals_ms: number[];
}

interface TrialMeasurement {
  rt_onset_ms: number;
  events: RawInput[];
  segments: SegmentFrames[];
}
