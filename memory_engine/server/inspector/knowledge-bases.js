// The knowledge bases that apply to a user: the private one, and the tenant's shared one.

import { getAllPages, getJson } from "./api.js";

/** Return the knowledge bases of `state.user`. `owner` is the `user` parameter of the document routes. */
export function listKnowledgeBases({ user, permissions }) {
  const isWritable = !permissions.read_only;
  const shared = {
    scope: "shared",
    label: "Shared documents",
    isWritable: isWritable && permissions.user === null,
  };
  return user
    ? [{ scope: "private", label: "Private documents", owner: user, isWritable }, shared]
    : [shared];
}

export const listDocuments = ({ owner }) => getAllPages("documents", { user: owner });

/**
 * Return `{ knowledgeBase, blocks }` for each document with `id`. A hit does not identify its knowledge base,
 * so without `scope` there can be two results.
 */
export async function findDocuments(state, id, scope) {
  const knowledgeBases = listKnowledgeBases(state).filter((candidate) => !scope || candidate.scope === scope);
  const results = knowledgeBases.map(async (knowledgeBase) => {
    try {
      return [{ knowledgeBase, blocks: await getJson("document", { user: knowledgeBase.owner, id }) }];
    } catch (error) {
      if (error.status === 404) return [];
      throw error;
    }
  });
  return (await Promise.all(results)).flat();
}
