// An agent on Vercel's AI SDK, on its defaults: node vercel.js openai|anthropic PROMPT
import { execSync } from "node:child_process";
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [provider, prompt] = process.argv.slice(2);
const bash = tool({
  inputSchema: z.object({ command: z.string() }),
  execute: async ({ command }) => execSync(command).toString(),
});
const result = streamText({
  model: { openai, anthropic }[provider]("modi"),
  prompt,
  tools: { bash },
  stopWhen: stepCountIs(9),
  onError: ({ error }) => console.log("error:", error.message ?? JSON.stringify(error)),
});
for await (const piece of result.textStream) process.stdout.write(piece);
